package broadcast

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
)

func TestAKeyPinnedToThisNodeIsExplained(t *testing.T) {
	simulate(t, 1, Config{}, func(t *testing.T, c *cluster) {
		a, other := c.members[0], c.invent()
		require.NoError(t, a.store.SetValidators([]peerstore.Validator{{Key: other.key, Peer: a.host.ID()}}))
		time.Sleep(2 * peerstore.DefaultGrace)
		require.Contains(t, a.statusOf(other).Reason, "pinned")
	})
}
