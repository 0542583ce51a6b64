package coded

import (
	"context"
	"crypto/rand"
	"net/netip"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
	"github.com/foggara/foggara/internal/tamper"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/protocols/flow"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	latency   = 25 * time.Millisecond
	bandwidth = 100_000_000
)

// member is a validator's node. It has a Service only after cluster.serve.
type member struct {
	*Service
	signer   *peerstore.PrivateKey
	key      peerstore.Key
	nodeKey  crypto.PrivKey
	ip       netip.Addr
	host     host.Host
	store    *peerstore.Store
	peerings *broadcast.Service
	pacer    *flow.Pacer
	tamperer *tamper.Tamperer // on simulated links
}

type cluster struct {
	t       *testing.T
	net     *simlink.Net // nil on loopback
	newHost func(*member) host.Host
	set     []peerstore.Validator
	members []*member
}

// simulate runs test in virtual time, on n validators that have peerings.
func simulate(t *testing.T, n int, test func(*testing.T, *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{t: t, net: simlink.New(simlink.Config{Link: simlink.Link{Latency: latency}, Bandwidth: bandwidth})}
		t.Cleanup(func() { _ = c.net.Close() })
		c.newHost = func(m *member) host.Host {
			m.tamperer = tamper.New()
			t.Cleanup(m.tamperer.Close)
			h, err := c.net.NewHost(m.ip, libp2p.Identity(m.nodeKey), m.tamperer.Option())
			require.NoError(t, err)
			t.Cleanup(func() { _ = h.Close() })
			return h
		}
		test(t, c.populate(n))
	})
}

func (c *cluster) populate(n int) *cluster {
	for i := range n {
		signer, err := peerstore.GenerateKey(peerstore.Ed25519)
		require.NoError(c.t, err)
		c.members = append(c.members, &member{signer: signer, key: signer.Key(), nodeKey: hosttest.NodeKey(c.t), ip: simlink.Addr(i)})
		c.set = append(c.set, peerstore.Validator{Key: signer.Key()})
	}
	for _, m := range c.members {
		c.start(m)
	}
	c.mesh()
	return c
}

func (c *cluster) start(m *member) {
	h := c.newHost(m)
	store, err := peerstore.Open(peerstore.Config{Network: "test", NodeKey: m.nodeKey, Validators: c.set, Grace: -1})
	require.NoError(c.t, err)
	c.t.Cleanup(func() { _ = store.Close() })
	binding, err := peerstore.Bind(m.signer, "test", h.ID())
	require.NoError(c.t, err)
	require.NoError(c.t, store.SetBinding(binding))
	store.SetAddrs(h.Addrs())
	m.pacer = flow.NewPacer()
	peerings, err := broadcast.New(h, store, broadcast.Config{Pacer: m.pacer})
	require.NoError(c.t, err)
	c.t.Cleanup(func() { _ = peerings.Close() })
	m.host, m.store, m.peerings = h, store, peerings
}

func (c *cluster) mesh() {
	for _, m := range c.members {
		for _, other := range c.members {
			if other != m {
				_, _, err := m.store.AddCard(other.store.OwnCard())
				require.NoError(c.t, err)
			}
		}
	}
	for _, m := range c.members {
		require.NoError(c.t, m.peerings.WaitReachable(c.within(time.Minute), -1))
	}
}

// serve gives members a Service, and waits until identify has told the others.
func (c *cluster) serve(cfg Config, members ...*member) []*member {
	for _, m := range members {
		cfg.Pacer = m.pacer
		s, err := New(m.host, m.store, m.peerings, cfg)
		require.NoError(c.t, err)
		c.t.Cleanup(func() { _ = s.Close() })
		m.Service = s
	}
	for _, m := range members {
		for _, other := range c.members {
			hosttest.Eventually(c.t, time.Minute, "identify names the protocol", func() bool {
				known, _ := other.host.Peerstore().SupportsProtocols(m.host.ID(), protocolID)
				return other == m || len(known) == 1
			})
		}
	}
	return members
}

// warm waits until members have streams to each other.
func (c *cluster) warm(members ...*member) []*member {
	for _, m := range members {
		m.Expect(nil)
	}
	for _, m := range members {
		hosttest.Eventually(c.t, time.Minute, "the streams are open", func() bool {
			m.mu.Lock()
			defer m.mu.Unlock()
			open := 0
			for _, out := range m.senders {
				if out.open {
					open++
				}
			}
			return open == len(members)-1
		})
	}
	return members
}

// ready is serve and warm for all.
func (c *cluster) ready() []*member { return c.warm(c.serve(Config{}, c.members...)...) }

func (c *cluster) within(limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(c.t.Context(), limit)
	c.t.Cleanup(cancel)
	return ctx
}

func random(size int) []byte {
	payload := make([]byte, size)
	_, _ = rand.Read(payload)
	return payload
}

func (c *cluster) send(from *member, size int) ([]byte, Result) {
	c.t.Helper()
	payload := random(size)
	result, err := from.Broadcast(c.t.Context(), payload)
	require.NoError(c.t, err)
	return payload, result
}

// expect wants payload as the next message of every receiver but its origin,
// and returns how long the last one took.
func (c *cluster) expect(from *member, payload []byte, receivers ...*member) time.Duration {
	c.t.Helper()
	began, ctx := time.Now(), c.within(time.Minute)
	var all sync.WaitGroup
	for i, m := range receivers {
		if m != from {
			all.Go(func() {
				if got, err := m.Receive(ctx); err != nil || got.From != from.key || string(got.Payload) != string(payload) {
					c.t.Errorf("receiver %d got %d bytes of %d: %v, %+v", i, len(got.Payload), len(payload), err, m.Stats())
				}
			})
		}
	}
	all.Wait()
	return time.Since(began)
}

func (c *cluster) expectNothing(receivers ...*member) {
	c.t.Helper()
	time.Sleep(2 * time.Second)
	for _, m := range receivers {
		require.Zero(c.t, m.Stats().InboxMessages)
	}
}
