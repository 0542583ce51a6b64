package wait

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestBackoffDoublesToItsBoundAndStartsOver(t *testing.T) {
	var b Backoff
	for range 2 {
		for _, most := range []time.Duration{100, 200, 400, 500, 500} {
			pause := b.Next(100, 500)
			require.True(t, most/2 <= pause && pause <= most, "%v against %v", pause, most)
		}
		b.Reset()
	}
}
