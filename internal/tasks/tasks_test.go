package tasks

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestStopWaitsForTasksAndAdmitsNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := New(t.Context())
		var ended atomic.Int32
		require.True(t, g.Go(func(ctx context.Context) {
			<-ctx.Done()
			time.Sleep(time.Second)
			ended.Add(1)
		}))
		require.True(t, g.Enter())
		time.AfterFunc(time.Minute, func() {
			ended.Add(1)
			g.Exit()
		})
		g.Stop()
		require.EqualValues(t, 2, ended.Load())
		require.False(t, g.Enter())
		require.False(t, g.Go(func(context.Context) { t.Error("started after Stop") }))
	})
}
