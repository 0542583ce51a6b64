package cascade

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTailEndsWhenItsRecordsAreReplaced(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writers := c.group(2, LogConfig{})
		old, heir := writers[0], writers[1]
		c.net.Isolate(heir.ip)
		old.write("a", 10)
		heir.promote()
		heir.write("b", 20)

		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		var last error
		for r, err := range old.Tail(ctx, 1) {
			if last = err; r.LSN == 10 { // the reader is slow, and misses the diverged state
				c.net.Heal()
				old.connect(heir).inState(StateDiverged)
				old.resync()
				converge(heir, old)
			}
			require.LessOrEqual(t, r.LSN, uint64(10))
		}
		require.ErrorIs(t, last, ErrDiverged)
	})
}
