package wait

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestUntilLooksAgainAfterEachChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var changed Change
		count := 0
		for i := range 3 {
			time.AfterFunc(time.Duration(i+1)*time.Second, func() {
				mu.Lock()
				defer mu.Unlock()
				count++
				changed.Notify()
			})
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		mu.Lock()
		defer mu.Unlock()
		require.NoError(t, changed.Until(ctx, &mu, func() bool { return count == 2 }))
		require.Equal(t, 2, count)
		require.ErrorIs(t, changed.Until(ctx, &mu, func() bool { return count == 4 }), context.DeadlineExceeded)
	})
}
