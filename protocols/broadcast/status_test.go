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

func TestANodeWithoutPeeringsCallsNoHealthyValidatorUnverified(t *testing.T) {
	simulate(t, 3, Config{}, func(t *testing.T, c *cluster) {
		healthy, revoked, unknown, follower := c.members[0], c.members[1], c.members[2], c.invent()
		store, err := peerstore.Open(peerstore.Config{Network: testNetwork, NodeKey: follower.nodeKey, Validators: c.set})
		require.NoError(t, err)
		defer store.Close()
		follower.Service, err = New(c.newHost(follower), store, Config{})
		require.NoError(t, err)
		defer follower.Close()
		c.introduce(follower, healthy, revoked)
		require.NoError(t, store.SetBinding(revoked.revocation(t)))
		for m, want := range map[*member]string{healthy: "known", revoked: "unverified", unknown: "unknown"} {
			status, ok := follower.Validator(m.key)
			require.True(t, ok)
			require.Equal(t, want, status.State.String())
		}
		_, ok := follower.Validator(follower.key)
		require.False(t, ok)
	})
}
