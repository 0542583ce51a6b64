package broadcast

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestDefaultQueuesHoldWhatIsPromised(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		from, to := c.mesh()[0], c.members[1]
		c.net.Isolate(to.ip)
		for _, lane := range []Lane{Urgent, Bulk} {
			accepted := 0
			for from.SendToValidator(t.Context(), to.key, Message{lane, make([]byte, 4096)}) == nil {
				accepted++
			}
			require.GreaterOrEqual(t, accepted, 8192)
			require.Equal(t, 32<<20, from.statusOf(to).Lanes[lane].QueuedBytes)
		}
		require.True(t, from.IsValidatorReachable(to.key), "a full queue is still reachable")
	})
}

func TestSettingsThatCannotWorkAreRefused(t *testing.T) {
	for _, cfg := range []Config{{QueueBytes: -1}, {Timeout: -1}, {Heartbeat: time.Millisecond}, {Heartbeat: time.Second, Timeout: time.Second}} {
		_, err := New(nil, nil, cfg)
		require.Error(t, err, "%+v", cfg)
	}
}
