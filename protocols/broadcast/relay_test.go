package broadcast

import (
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/p2p/protocol/holepunch"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
)

// relayedPair starts two validators that a circuit relay connects, and that do not have each other's cards.
func (c *cluster) relayedPair() (a, b *member) {
	start := func(m *member) host.Host {
		h, err := c.net.NewHost(m.ip, libp2p.Identity(m.nodeKey), libp2p.EnableRelay())
		require.NoError(c.t, err)
		c.t.Cleanup(func() { _ = h.Close() })
		return h
	}
	c.newHost = start
	a, b = c.populate(2).members[0], c.members[1]
	via := start(&member{nodeKey: hosttest.NodeKey(c.t), ip: simlink.Addr(9)})
	service := hosttest.ConnectByRelay(c.t, a.host, b.host, via)
	c.t.Cleanup(func() { _ = service.Close() })
	return a, b
}

func TestARelayedConnectionGivesWayToADirectOne(t *testing.T) {
	simulate(t, 0, Config{}, func(t *testing.T, c *cluster) {
		a, b := c.relayedPair()
		c.introduce(a, b)
		time.Sleep(time.Second)
		require.Contains(t, a.statusOf(b).Reason, "relay")
		c.expectBoth(a, b, Up, healLimit-time.Second)
		c.talk(a, b)
	})
}

func TestARelayedConnectionIsKeptForHolePunching(t *testing.T) {
	simulate(t, 0, Config{}, func(t *testing.T, c *cluster) {
		a, b := c.relayedPair()
		a.host.SetStreamHandler(holepunch.Protocol, func(s network.Stream) { _ = s.Reset() })
		relayed := a.host.Network().ConnsToPeer(b.host.ID())[0]
		c.introduce(a, b)
		time.Sleep(40 * time.Second)
		require.False(t, relayed.IsClosed())
		c.expectBoth(a, b, Up, 30*time.Second)
	})
}
