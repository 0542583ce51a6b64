package broadcast

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/conngater"
	"github.com/libp2p/go-libp2p/p2p/protocol/holepunch"
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
	"github.com/foggara/foggara/peerstore"
)

// A node of another network does this.
func TestAPeerThatClosesEveryConnectionIsDialledSlowly(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		a, b := c.members[0], c.members[1]
		var connections atomic.Int64
		b.host.Network().Notify(&network.NotifyBundle{ConnectedF: func(_ network.Network, conn network.Conn) {
			connections.Add(1)
			_ = conn.Close()
		}})
		c.introduce(a, b)
		c.introduce(b, a)
		time.Sleep(20 * time.Second)
		require.Less(t, connections.Load(), int64(50), "each end dials about 15 times")
		require.Contains(t, a.statusOf(b).Reason, "hello")
	})
}

func TestAPinThatItsPeerDoesNotClaimCausesNoFlapping(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		a, b := c.members[0], c.members[1]
		pinned := []peerstore.Validator{{Key: a.key}, {Key: c.invent().key, Peer: b.host.ID()}}
		require.NoError(t, a.store.SetValidators(pinned))
		time.Sleep(2 * peerstore.DefaultGrace)
		hosttest.Connect(t, a.host, b.host)
		time.Sleep(time.Minute)
		require.LessOrEqual(t, len(c.unread(b)), 2, "one hello shows a whose key b claims")
		require.Contains(t, a.Validators()[1].Reason, "has not claimed the key")

		require.NoError(t, b.store.SetValidators(pinned))
		require.NoError(t, b.store.ClaimPin(pinned[1].Key))
		c.expectBoth(a, b, Up, time.Second)
	})
}

// heldDial stops a dial after libp2p has found a transport for its address.
type heldDial struct {
	connmgr.ConnectionGater
	once          sync.Once
	held, release chan struct{}
}

func (g *heldDial) InterceptAddrDial(peer.ID, multiaddr.Multiaddr) bool {
	g.once.Do(func() { close(g.held) })
	<-g.release
	return true
}

// libp2p's dial worker outlives a cancelled call, and panics on a forced dial
// if the host has closed meanwhile.
func TestTheHostMayCloseDuringADial(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		open, err := conngater.NewBasicConnectionGater(nil)
		require.NoError(t, err)
		gater := &heldDial{ConnectionGater: open, held: make(chan struct{}), release: make(chan struct{})}
		c.newHost = func(m *member) host.Host {
			h, err := c.net.NewHost(m.ip, libp2p.Identity(m.nodeKey), libp2p.ConnectionGater(gater))
			require.NoError(t, err)
			return h
		}
		m := c.invent()
		c.set = append(c.set, peerstore.Validator{Key: m.key})
		c.introduce(c.start(m), c.members[0])
		<-gater.held
		require.NoError(t, m.Close())
		require.NoError(t, m.host.Close())
		close(gater.release)
		time.Sleep(time.Second)
		c.expectNoEvents(c.members[0])
	})
}

func TestAValidatorBehindAFirewallDialsOut(t *testing.T) {
	simulate(t, 4, Config{}, func(t *testing.T, c *cluster) {
		c.net.Firewall(c.members[0].ip)
		began := time.Now()
		c.mesh()
		require.Less(t, time.Since(began), time.Second)
		c.talk(c.members[0], c.members[3])
	})
}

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
