package membership

import (
	"fmt"
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
	"github.com/foggara/foggara/peerstore"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const testNetwork = "test"

// counted is Ed25519 under another name, so the budget takes it for as slow as
// BLS. It counts its verifications.
type counted struct{ peerstore.SigningScheme }

var verifications atomic.Int64

func init() {
	base, _ := peerstore.LookupScheme(peerstore.Ed25519)
	if err := peerstore.RegisterScheme(counted{base.(peerstore.SigningScheme)}); err != nil {
		panic(err)
	}
}

func (counted) Name() string { return "counted" }

func (c counted) Verify(public, msg, sig []byte) error {
	verifications.Add(1)
	return c.SigningScheme.Verify(public, msg, sig)
}

func newKeys(t testing.TB, scheme string, n int) (keys []*peerstore.PrivateKey, set []peerstore.Validator) {
	for range n {
		key, err := peerstore.GenerateKey(scheme)
		require.NoError(t, err)
		keys, set = append(keys, key), append(set, peerstore.Validator{Key: key.Key()})
	}
	return keys, set
}

type testNode struct {
	*Service
	t testing.TB
}

// options says what a test node is. The zero value is a follower with no set.
type options struct {
	network string
	set     []peerstore.Validator
	signer  peerstore.Signer
	config  Config
}

func openStore(t testing.TB, h host.Host, o options) *peerstore.Store {
	t.Helper()
	if o.network == "" {
		o.network = testNetwork
	}
	store, err := peerstore.Open(peerstore.Config{Network: o.network, NodeKey: h.Peerstore().PrivKey(h.ID()), Validators: o.set})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	if o.signer != nil {
		b, err := peerstore.Bind(o.signer, o.network, h.ID())
		require.NoError(t, err)
		require.NoError(t, store.SetBinding(b))
	}
	return store
}

func start(t testing.TB, h host.Host, o options) testNode {
	t.Helper()
	s, err := New(h, openStore(t, h, o), o.config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return testNode{s, t}
}

func addrOf(h host.Host) multiaddr.Multiaddr {
	return multiaddr.StringCast(fmt.Sprintf("%s/p2p/%s", h.Addrs()[0], h.ID()))
}

func (n testNode) connect(others ...testNode) {
	n.t.Helper()
	for _, other := range others {
		id, err := n.Connect(n.t.Context(), addrOf(other.host))
		require.NoError(n.t, err)
		require.Equal(n.t, other.host.ID(), id)
	}
}

func (n testNode) entry(key peerstore.Signer) peerstore.Entry {
	e, _ := n.store.View().Lookup(key.Key())
	return e
}

// learns waits until n knows that key speaks through other, at its addresses.
func (n testNode) learns(limit time.Duration, key peerstore.Signer, other testNode) {
	n.t.Helper()
	hosttest.Eventually(n.t, limit, "the card arrives", func() bool {
		e := n.entry(key)
		return e.Claimed && e.Peer == other.host.ID() && len(e.Addrs) == len(other.host.Addrs()) && multiaddr.Contains(other.host.Addrs(), e.Addrs[0])
	})
}

func (n testNode) knowsAll() bool {
	for _, e := range n.store.View().Entries() {
		if !e.Claimed {
			return false
		}
	}
	return true
}

// sim is a simulated network with 10 ms links.
type sim struct {
	*simlink.Net
	t     testing.TB
	hosts int
}

func newSim(t testing.TB) *sim {
	net := simlink.New(simlink.Config{Link: simlink.Link{Latency: 10 * time.Millisecond}})
	t.Cleanup(func() { _ = net.Close() })
	return &sim{Net: net, t: t}
}

// simulate runs f in virtual time.
func simulate(t *testing.T, f func(*testing.T, *sim)) {
	synctest.Test(t, func(t *testing.T) { f(t, newSim(t)) })
}

// lastIP is the address of the host made last.
func (s *sim) lastIP() netip.Addr { return simlink.Addr(s.hosts) }

func (s *sim) host(opts ...libp2p.Option) host.Host {
	s.hosts++
	h, err := s.NewHost(s.lastIP(), opts...)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = h.Close() })
	return h
}

func (s *sim) node(o options) testNode { return start(s.t, s.host(), o) }

// sameKey gives a new host n's node key.
func sameKey(n testNode) libp2p.Option {
	return libp2p.Identity(n.host.Peerstore().PrivKey(n.host.ID()))
}

// total sums the nodes' counts.
func total(nodes ...testNode) (sum Stats) {
	for _, n := range nodes {
		s := n.Stats()
		sum.Offers += s.Offers
		sum.StatementsSent += s.StatementsSent
	}
	return sum
}

// requireQuiet fails if the nodes still make offers once they had time to settle.
func requireQuiet(t *testing.T, nodes ...testNode) {
	t.Helper()
	time.Sleep(15 * time.Second)
	before := total(nodes...)
	time.Sleep(10 * time.Second)
	require.Equal(t, before, total(nodes...))
}

// cardOf returns the card of a new node that key is bound to.
func cardOf(t testing.TB, key peerstore.Signer) []byte {
	store, err := peerstore.Open(peerstore.Config{Network: testNetwork, NodeKey: hosttest.NodeKey(t)})
	require.NoError(t, err)
	defer store.Close()
	b, err := peerstore.Bind(key, testNetwork, store.ID())
	require.NoError(t, err)
	require.NoError(t, store.SetBinding(b))
	return store.OwnCard()
}

// send opens a stream from a plain host, as a client in another language would.
func send(t *testing.T, from host.Host, to testNode, id protocol.ID, messages ...proto.Message) network.Stream {
	t.Helper()
	hosttest.Connect(t, from, to.host)
	stream, err := from.NewStream(t.Context(), to.host.ID(), id)
	require.NoError(t, err)
	for _, m := range messages {
		_ = frame.Write(stream, m) // a refusal shows in the next read
	}
	return stream
}

// requireIdle fails if any connection has a goroutine, a timer or a stream in hand.
func requireIdle(t *testing.T, n testNode) {
	t.Helper()
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, nb := range n.neighbours {
		require.False(t, nb.working)
		require.Nil(t, nb.retry)
		for _, stream := range nb.conn.GetStreams() {
			require.NotContains(t, stream.Protocol(), "/foggara/")
		}
	}
	require.Empty(t, n.fetches.pending)
}

func onEachTransport(t *testing.T, f func(*testing.T, func(...libp2p.Option) host.Host)) {
	for name, newHost := range map[string]func(testing.TB, ...libp2p.Option) host.Host{"tcp": hosttest.New, "quic": hosttest.NewQUIC} {
		t.Run(name, func(t *testing.T) { f(t, func(opts ...libp2p.Option) host.Host { return newHost(t, opts...) }) })
	}
}

func requireStep(t *testing.T, err error, step Step, cause string) {
	t.Helper()
	var failure *StepError
	require.ErrorAs(t, err, &failure)
	require.Equal(t, step, failure.Step, err)
	require.ErrorContains(t, err, cause)
	require.NotContains(t, err.Error(), "\n")
}
