package scenario

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAStallCountsForItsLength(t *testing.T) {
	for stall, want := range map[time.Duration]time.Duration{
		0:                      0,
		50 * time.Millisecond:  0,
		500 * time.Millisecond: 400 * time.Millisecond,
		time.Minute:            time.Minute - 100*time.Millisecond,
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			time.Sleep(stall)
			require.Equal(t, want, probeTimers(t.Context(), start, start.Add(10*time.Second)), stall)
		})
	}
}
