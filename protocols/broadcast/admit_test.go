package broadcast

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
)

func TestAnOldSetWarnsOfCallersOrAdmitsThem(t *testing.T) {
	simulate(t, 1, Config{}, func(t *testing.T, c *cluster) {
		stale, fresh, other := c.members[0], c.invent(), c.invent()
		c.set = append(c.set, peerstore.Validator{Key: fresh.key}, peerstore.Validator{Key: other.key})
		c.introduce(c.start(fresh), stale)
		time.Sleep(time.Minute)
		c.expectNoEvents(stale)
		require.Len(t, stale.Warnings(), 1)
		require.Contains(t, stale.Warnings()[0], "does not know are calling (1, such as "+fresh.key.Short())

		var welcome atomic.Bool
		welcome.Store(true)
		stale.SetAdmit(func(key peerstore.Key) bool { return welcome.Load() && key == fresh.key })
		c.introduce(c.start(other), stale)
		c.expectBoth(stale, fresh, Up, healLimit)
		time.Sleep(10 * guestTime)
		c.expectNoEvents(stale)
		c.talk(stale, fresh)
		require.True(t, stale.statusOf(fresh).Admitted)
		require.Equal(t, []peerstore.Key{stale.key}, stale.Targets())
		require.Equal(t, Weight{1, 1}, stale.Weight())
		require.Empty(t, stale.Warnings())

		welcome.Store(false)
		c.expect(stale, Down, guestTime)
		welcome.Store(true)
		c.expect(stale, Up, healLimit)
		require.NoError(t, stale.store.SetValidators(c.set[:2]))
		welcome.Store(false)
		time.Sleep(10 * guestTime)
		c.expectNoEvents(stale)
		require.False(t, stale.statusOf(fresh).Admitted, "the peering outlives its admission")
	})
}

func TestAdmitIsNotAskedAboutAnUnprovenKey(t *testing.T) {
	simulate(t, 1, Config{}, func(t *testing.T, c *cluster) {
		to, from := c.members[0], c.start(c.invent())
		to.SetAdmit(func(peerstore.Key) bool { t.Error("asked"); return true })
		claimed := c.invent().key
		require.NoError(t, from.store.SetValidators([]peerstore.Validator{{Key: to.key}, {Key: claimed, Peer: from.host.ID()}}))
		require.NoError(t, from.store.ClaimPin(claimed))
		c.introduce(from, to)
		time.Sleep(time.Minute)
		require.Contains(t, from.statusOf(to).Reason, "outside the validator set")
	})
}

func TestADisconnectedPeerIsHeldOffAndKeepsItsConnection(t *testing.T) {
	simulate(t, 3, Config{}, func(t *testing.T, c *cluster) {
		a, b, other := c.mesh()[0], c.members[1], c.members[2]
		time.Sleep(2 * spareAge)
		conn := a.host.Network().ConnsToPeer(b.host.ID())[0]
		require.ErrorIs(t, a.Disconnect(a.key, "", 0), ErrSelf)
		require.ErrorIs(t, a.Disconnect(c.invent().key, "", 0), ErrNotFound)
		require.NoError(t, a.Disconnect(b.key, "garbage\n", time.Minute))
		require.Equal(t, `garbage\n`, c.expect(a, Down, 0).Reason)
		c.expect(b, Down, time.Second)
		time.Sleep(59 * time.Second)
		c.expectNoEvents(a, b, other)
		require.False(t, conn.IsClosed())
		for _, status := range []Status{a.statusOf(b), b.statusOf(a)} {
			require.Regexp(t, "held off for another .*: garbage", status.Reason)
		}
		c.expectBoth(a, b, Up, 2*time.Second)

		require.NoError(t, a.Disconnect(b.key, "", time.Hour))
		c.expectBoth(a, b, Down, time.Second)
		require.NoError(t, a.Disconnect(b.key, "", 0))
		c.expectBoth(a, b, Up, time.Second)
	})
}
