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
	var closed atomic.Bool
	go func() { closed.Store(from.Close() == nil) }()
	hosttest.Eventually(t, 20*time.Second, "Close returns", closed.Load)
}

func TestAHostWithAnotherKeyThanTheStoreIsRefused(t *testing.T) {
	store, err := peerstore.Open(peerstore.Config{Network: testNetwork, NodeKey: hosttest.NodeKey(t)})
	require.NoError(t, err)
	defer store.Close()
	_, err = New(hosttest.New(t), store, Config{})
	require.ErrorContains(t, err, "give both the same key")
}

func TestCloseFlushesForABoundedTime(t *testing.T) {
	simulate(t, 3, Config{}, func(t *testing.T, c *cluster) {
		from, to, silent := c.mesh()[0], c.members[1], c.members[2]
		c.net.Isolate(silent.ip)
		for i := range 100 {
			_, err := from.BroadcastToValidators(t.Context(), numbered(Bulk, i, 10_000), from.Targets())
			require.NoError(t, err)
		}
		began := time.Now()
		require.NoError(t, from.Close())
		require.Equal(t, from.cfg.FlushTimeout, time.Since(began))
		require.NoError(t, from.host.Close())
		for i := range 100 {
			require.Equal(t, i, numberOf(c.receive(to)))
		}
		lost := map[peerstore.Key]int{}
		for range 2 {
			down := c.expect(from, Down, 0)
			lost[down.Validator] = down.Lost
		}
		require.Equal(t, map[peerstore.Key]int{to.key: 0, silent.key: 100}, lost)
	})
}
