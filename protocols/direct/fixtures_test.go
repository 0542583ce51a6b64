package direct

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/flow"
	"github.com/foggara/foggara/protocols/membership"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const latency = 10 * time.Millisecond

type node struct {
	*Service
	key peerstore.Key
}

// cluster is two validators that know each other, and what it takes to add members.
type cluster struct {
	t       testing.TB
	newHost func() host.Host
	net     *simlink.Net // nil on loopback
	set     []peerstore.Validator
	a, b    node
}

func newCluster(t testing.TB, newHost func() host.Host) *cluster {
	c := &cluster{t: t, newHost: newHost}
	var signers []peerstore.Signer
	for range 2 {
		signer, err := peerstore.GenerateKey(peerstore.Ed25519)
		require.NoError(t, err)
		signers, c.set = append(signers, signer), append(c.set, peerstore.Validator{Key: signer.Key()})
	}
	c.a, c.b = c.start(signers[0]), c.start(signers[1])
	hosttest.Connect(t, c.a.host, c.b.host)
	hosttest.Eventually(t, 10*time.Second, "the cards arrive", func() bool {
		return c.a.isValidator(c.b.host.ID()) && c.b.isValidator(c.a.host.ID())
	})
	return c
}

// start makes a member if signer is nil.
func (c *cluster) start(signer peerstore.Signer) (n node) {
	t, h := c.t, c.newHost()
	store, err := peerstore.Open(peerstore.Config{Network: "test", NodeKey: h.Peerstore().PrivKey(h.ID()), Validators: c.set, Grace: -1})
	require.NoError(t, err)
	if signer != nil {
		b, err := peerstore.Bind(signer, "test", h.ID())
		require.NoError(t, err)
		require.NoError(t, store.SetBinding(b))
		n.key = signer.Key()
	}
	members, err := membership.New(h, store, membership.Config{})
	require.NoError(t, err)
	budget := flow.NewBudget(flow.MinMemory)
	n.Service, err = New(h, store, members, Config{Budget: budget})
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, errors.Join(n.Close(), members.Close(), store.Close()))
		require.Zero(t, budget.Used(flow.Inboxes)+budget.Used(flow.Queues), "all memory is given back")
	})
	return n
}

// member starts one that knows b's address, and has not dialled it.
func (c *cluster) member() node {
	m := c.start(nil)
	m.host.Peerstore().AddAddrs(c.b.host.ID(), c.b.host.Addrs(), time.Hour)
	return m
}

func overQUIC(t testing.TB) *cluster {
	return newCluster(t, func() host.Host { return hosttest.NewQUIC(t) })
}

func overTCP(t testing.TB) *cluster {
	return newCluster(t, func() host.Host { return hosttest.New(t, flow.Muxer()) })
}

// simulate runs test in virtual time.
func simulate(t *testing.T, test func(*testing.T, *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		net, hosts := simlink.New(simlink.Config{Link: simlink.Link{Latency: latency}}), 0
		t.Cleanup(func() { _ = net.Close() })
		c := newCluster(t, func() host.Host {
			hosts++
			h, err := net.NewHost(simlink.Addr(hosts))
			require.NoError(t, err)
			t.Cleanup(func() { _ = h.Close() })
			return h
		})
		c.net = net
		test(t, c)
	})
}

func (n node) listen(t testing.TB, name string, opts ...Option) net.Listener {
	l, err := n.Listen(name, opts...)
	require.NoError(t, err)
	return l
}

// pair returns a's and b's ends of a new stream.
func (c *cluster) pair() (dialled, accepted *Conn) {
	l := c.b.listen(c.t, "pair")
	defer l.Close()
	one, err := c.a.Dial(c.t.Context(), c.b.key, "pair")
	require.NoError(c.t, err)
	other, err := l.Accept()
	require.NoError(c.t, err)
	return one.(*Conn), other.(*Conn)
}

func echo(_ context.Context, r Request) ([]byte, error) { return r.Payload, nil }

func random(size int) []byte {
	data := make([]byte, size)
	_, _ = io.ReadFull(rand.NewChaCha8([32]byte{byte(size)}), data)
	return data
}
