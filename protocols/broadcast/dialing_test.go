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
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast/internal/pb"
)

// unread takes the events that m has not read yet.
func (c *cluster) unread(m *member) (events []Event) {
	for {
		event, err := m.events.Next(c.within(0))
		if err != nil {
			return events
		}
		events = append(events, event)
	}
}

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

// On any connection that is left open, a hello can cross the cut, though its
// answer cannot. The cut comes while the lanes open, or before the spare closes.
func TestAOneWayCutAfterCrossedDialsBringsNoFalseUp(t *testing.T) {
	for i, wait := range []time.Duration{0, 0, time.Second, time.Second} {
		simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
			a, b := c.mesh()[i%2], c.members[1-i%2]
			time.Sleep(wait)
			c.net.Cut(a.ip, b.ip)
			c.expectBoth(a, b, Down, downLimit)
			time.Sleep(time.Minute)
			c.expectNoEvents(a, b)
		})
	}
}

func TestCrossedHellosSettleOnALongPath(t *testing.T) {
	for _, oneWay := range []time.Duration{300 * time.Millisecond, 700 * time.Millisecond} {
		for step := range time.Duration(7) {
			simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
				low, high := c.members[0], c.members[1]
				if high.host.ID() < low.host.ID() {
					low, high = high, low
				}
				c.net.SetLink(low.ip, high.ip, simlink.Link{Latency: oneWay})
				c.net.SetLink(high.ip, low.ip, simlink.Link{Latency: oneWay})
				c.introduce(high, low)
				time.Sleep(step * oneWay / 4)
				c.introduce(low, high)
				time.Sleep(30 * time.Second)
				require.Len(t, append(c.unread(low), c.unread(high)...), 2, "%v one way, step %d", oneWay, step)
				c.talk(low, high)
			})
		}
	}
}

func TestAPeerCannotFloodAWatcherWithPeerings(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		a, b := c.members[0], c.members[1]
		c.net.SetLink(a.ip, b.ip, simlink.Link{Latency: time.Millisecond})
		c.net.SetLink(b.ip, a.ip, simlink.Link{Latency: time.Millisecond})
		require.NoError(t, b.Close())
		hosttest.Connect(t, b.host, a.host)
		conn := b.host.Network().Conns()[0]
		for began := time.Now(); time.Since(began) < time.Second; {
			stream, _, err := openStream(t.Context(), conn, peeringProtocol, b.hello(1))
			require.NoError(t, err)
			_ = frame.Read(stream, &pb.Hello{}, maxHello)
			require.NoError(t, stream.Reset())
		}
		require.InDelta(t, 2*int(time.Second/firstPause), len(c.unread(a)), 4)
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

func TestAPeerThatRefusesLanesIsRetriedSlowly(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		a, b := c.members[0], c.members[1]
		b.host.SetStreamHandler(laneProtocol, func(s network.Stream) { _ = s.ResetWithError(network.StreamResourceLimitExceeded) })
		c.introduce(a, b)
		time.Sleep(time.Minute)
		require.Less(t, len(c.unread(a)), 150, "each end tries about 30 times")

		b.host.SetStreamHandler(laneProtocol, b.handler(b.acceptLane))
		time.Sleep(healLimit)
		c.talk(a, b)
		_, _ = c.unread(a), c.unread(b)
		require.NoError(t, ownStreams(a)[0].Reset())
		c.expectBoth(a, b, Down, time.Second)
		c.expectBoth(a, b, Up, time.Second)
	})
}
