package broadcast

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/p2p/muxer/yamux"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/peerstore"
)

// jammable is yamux on sockets whose writes, once jammed, wait for Close. So
// do those to a peer that reads just enough to meet yamux's write timeout.
type jammable struct{ jammed atomic.Bool }

func (j *jammable) NewConn(conn net.Conn, isServer bool, scope network.PeerScope) (network.MuxedConn, error) {
	return yamux.DefaultTransport.NewConn(&jammableConn{Conn: conn, jammed: &j.jammed, closed: make(chan struct{})}, isServer, scope)
}

type jammableConn struct {
	net.Conn
	jammed *atomic.Bool
	once   sync.Once
	closed chan struct{}
}

func (c *jammableConn) Write(b []byte) (int, error) {
	if c.jammed.Load() {
		<-c.closed
	}
	return c.Conn.Write(b)
}

func (c *jammableConn) Close() error {
	defer c.once.Do(func() { close(c.closed) })
	return c.Conn.Close()
}

func TestCloseDoesNotWaitForAFullSocket(t *testing.T) {
	t.Parallel()
	muxer := &jammable{}
	c := &cluster{t: t, cfg: Config{Timeout: time.Hour, FlushTimeout: time.Millisecond}}
	c.newHost = func(m *member) host.Host {
		return hosttest.New(t, libp2p.Identity(m.nodeKey), libp2p.Muxer(yamux.ID, muxer))
	}
	from, to := c.populate(2).mesh()[0], c.members[1]
	t.Cleanup(func() { _, _ = from.host.Close(), to.host.Close() })
	c.talk(from, to)
	muxer.jammed.Store(true)
	for from.statusOf(to).Lanes[Urgent].QueuedMessages < 200 {
		require.NoError(t, from.SendToValidator(t.Context(), to.key, Message{}))
		time.Sleep(time.Millisecond)
	}
	go func() { _ = from.Close() }()
	hosttest.Eventually(t, 20*time.Second, "Close returns", func() bool { return isClosed(from.closed) })
}

func TestADownEventSaysWhichSideEndedThePeering(t *testing.T) {
	for transport := range transports {
		t.Run(transport, func(t *testing.T) {
			c := onLoopback(t, transport, 2, Config{Timeout: time.Minute})
			a, b := c.mesh()[0], c.members[1]
			c.talk(a, b)
			require.NoError(t, a.host.Network().ClosePeer(b.host.ID()))
			require.Equal(t, "this node closed the connection", c.expect(a, Down, time.Minute).Reason)
			require.NotContains(t, c.expect(b, Down, time.Minute).Reason, "this node")
			c.expectBoth(a, b, Up, time.Minute)
			c.talk(a, b)
			require.NoError(t, b.Close())
			require.Equal(t, "it closed the peering", c.expect(a, Down, time.Minute).Reason)
			require.Equal(t, "this node closed", b.statusOf(a).Reason)
		})
	}
}

func TestALaneThatDoesNotOpenIsNamedAsTheCause(t *testing.T) {
	for reason, handler := range map[string]network.StreamHandler{
		"lane: it went silent for 7s": func(network.Stream) {},
		"resource limit":              func(s network.Stream) { _ = s.ResetWithError(network.StreamResourceLimitExceeded) },
	} {
		simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
			c.members[1].host.SetStreamHandler(laneProtocol, handler)
			require.Contains(t, c.expect(c.mesh()[0], Down, downLimit).Reason, reason)
		})
	}
}

func TestAKeyPinnedToThisNodeIsExplained(t *testing.T) {
	simulate(t, 1, Config{}, func(t *testing.T, c *cluster) {
		a, other := c.members[0], c.invent()
		require.NoError(t, a.store.SetValidators([]peerstore.Validator{{Key: other.key, Peer: a.host.ID()}}))
		time.Sleep(2 * peerstore.DefaultGrace)
		require.Contains(t, a.statusOf(other).Reason, "pinned")
	})
}
