package heads

import (
	"bytes"
	"context"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
)

const testNetwork, testTopic = "test", "dag"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

func headList(heads ...string) [][]byte {
	var out [][]byte
	for _, head := range heads {
		out = append(out, []byte(head))
	}
	return out
}

func signed(t testing.TB, key crypto.PrivKey, timestamp uint64, heads ...string) Announcement {
	a := Announcement{Network: testNetwork, Topic: testTopic, Timestamp: timestamp, Heads: headList(heads...)}
	require.NoError(t, a.Sign(key))
	return a
}

func encode(t testing.TB, a Announcement) []byte {
	data, err := a.MarshalBinary()
	require.NoError(t, err)
	return data
}

// cluster is a set of nodes on simulated links, 20 ms apart.
type cluster struct {
	t     testing.TB
	net   *simlink.Net
	nodes []*node
}

// simulate runs f in virtual time.
func simulate(t *testing.T, f func(*testing.T, *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		// Leaving many topics can fill gossipsub's queue, and it tries again within a second.
		t.Cleanup(func() { time.Sleep(time.Second) })
		f(t, newCluster(t))
	})
}

func newCluster(t testing.TB) *cluster {
	c := &cluster{t: t, net: simlink.New(simlink.Config{Link: simlink.Link{Latency: 20 * time.Millisecond}})}
	t.Cleanup(func() {
		for _, n := range c.nodes {
			n.stop()
		}
		require.NoError(t, c.net.Close())
	})
	return c
}

type nodeConfig struct {
	ServiceConfig
	key       crypto.PrivKey
	ip        netip.Addr
	clockBack time.Duration
	noGossip  bool // gossipsub drops all that arrives
	libp2p    []libp2p.Option
	pubsub    []pubsub.Option
	topic     []TopicOption
}

type node struct {
	*Topic
	t       testing.TB
	cfg     nodeConfig
	host    host.Host
	pubsub  *pubsub.PubSub
	service *Service
	closers []func()
}

// bare starts a host and gossipsub, but no heads service.
func (c *cluster) bare(cfg nodeConfig) *node {
	if cfg.key == nil {
		cfg.key = hosttest.NodeKey(c.t)
	}
	if !cfg.ip.IsValid() {
		cfg.ip = simlink.Addr(len(c.nodes))
	}
	h, err := c.net.NewHost(cfg.ip, append(cfg.libp2p, libp2p.Identity(cfg.key))...)
	require.NoError(c.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	n := &node{t: c.t, cfg: cfg, host: h, closers: []func(){func() { _ = h.Close() }, cancel}}
	c.nodes = append(c.nodes, n)
	opts := cfg.pubsub
	if cfg.noGossip {
		opts = append(opts, pubsub.WithAppSpecificRpcInspector(func(peer.ID, *pubsub.RPC) error { return ErrClosed }))
	}
	n.pubsub, err = NewPubSub(ctx, h, opts...)
	require.NoError(c.t, err)
	return n
}

// join starts the service and joins the test topic.
func (n *node) join() *node {
	cfg := n.cfg.ServiceConfig
	if cfg.Network == "" {
		cfg.Network = testNetwork
	}
	s, err := New(n.host, n.pubsub, cfg)
	require.NoError(n.t, err)
	s.now = func() time.Time { return time.Now().Add(-n.cfg.clockBack) }
	n.service, n.closers = s, append(n.closers, func() { _ = s.Close() })
	n.Topic, err = s.Join(testTopic, n.cfg.topic...)
	require.NoError(n.t, err)
	return n
}

func (c *cluster) add(cfg nodeConfig) *node { return c.bare(cfg).join() }

func (c *cluster) addMany(count int, cfg nodeConfig) []*node {
	nodes := make([]*node, count)
	for i := range nodes {
		nodes[i] = c.add(cfg)
	}
	return nodes
}

// line starts nodes that are each connected to the one before.
func (c *cluster) line(count int, cfg nodeConfig) []*node {
	nodes := c.addMany(count, cfg)
	for i := 1; i < count; i++ {
		nodes[i].connect(nodes[i-1])
	}
	return nodes
}

// ring connects each node to those that lie the given steps ahead.
func ring(nodes []*node, steps ...int) {
	for i, n := range nodes {
		for _, step := range steps {
			n.connect(nodes[(i+step)%len(nodes)])
		}
	}
}

func (n *node) stop() {
	for _, f := range slices.Backward(n.closers) {
		f()
	}
	n.closers = nil
}

func (n *node) id() peer.ID { return n.host.ID() }

func (n *node) connect(other *node) { hosttest.Connect(n.t, n.host, other.host) }

func (n *node) announce(heads ...string) { require.NoError(n.t, n.Announce(headList(heads...)...)) }

func (n *node) knows(origin peer.ID, head string) bool {
	return slices.Contains(n.Holders([]byte(head)), origin)
}

// record collects all that a watcher on the node hears.
func (n *node) record() func() []Announcement {
	var mu sync.Mutex
	var heard []Announcement
	var wg sync.WaitGroup
	w := n.Watch()
	wg.Go(func() {
		for {
			a, err := w.Next(context.Background())
			if err != nil {
				return
			}
			mu.Lock()
			heard = append(heard, a)
			mu.Unlock()
		}
	})
	n.closers = append(n.closers, wg.Wait, w.Close)
	return func() []Announcement {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(heard)
	}
}

// allLearn requires that every node credits head to origin within the limit.
func allLearn(t testing.TB, limit time.Duration, nodes []*node, origin peer.ID, head string) {
	t.Helper()
	hosttest.Eventually(t, limit, "all nodes learn "+head, func() bool {
		return !slices.ContainsFunc(nodes, func(n *node) bool { return !n.knows(origin, head) })
	})
}

// meshTime is enough for gossipsub to form its mesh.
const meshTime = 3 * time.Second

// noPeriodic keeps the periodic exchange from hiding a fault in another path.
var noPeriodic = ServiceConfig{RepairInterval: time.Hour}

func within(t testing.TB, limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	return ctx
}

// drain returns what a watcher yields until it is quiet, in virtual time.
func drain(t *testing.T, w *Watcher) []Announcement {
	var heard []Announcement
	for {
		a, err := w.Next(within(t, time.Second))
		if err != nil {
			require.ErrorIs(t, err, context.DeadlineExceeded)
			return heard
		}
		heard = append(heard, a)
	}
}

// scriptedStream is an inbound stream whose peer has said all it will.
type scriptedStream struct {
	network.Stream
	in    bytes.Buffer
	freed bool
}

type scriptedConn struct{ network.Conn }

func (scriptedConn) Stat() network.ConnStats { return network.ConnStats{} }
func (scriptedConn) RemotePeer() peer.ID     { return "scripted" }

func (s *scriptedStream) Conn() network.Conn          { return scriptedConn{} }
func (s *scriptedStream) Read(p []byte) (int, error)  { return s.in.Read(p) }
func (s *scriptedStream) Write(p []byte) (int, error) { return len(p), nil }
func (s *scriptedStream) SetDeadline(time.Time) error { return nil }
func (s *scriptedStream) Protocol() protocol.ID       { return repairProtocol }
func (s *scriptedStream) CloseWrite() error           { return nil }
func (s *scriptedStream) Reset() error                { return s.Close() }
func (s *scriptedStream) Close() error {
	s.freed = true
	return nil
}
