package broadcast

import (
	"context"
	"encoding/binary"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/flow"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	testNetwork = "test"
	latency     = 20 * time.Millisecond
)

// member is a validator and its node. Cards are handed around by the test.
type member struct {
	*Service
	signer  *peerstore.PrivateKey
	key     peerstore.Key
	nodeKey crypto.PrivKey
	ip      netip.Addr
	events  *Watcher
}

type cluster struct {
	t       testing.TB
	cfg     Config
	net     *simlink.Net // nil on loopback
	newHost func(*member) host.Host
	set     []peerstore.Validator
	members []*member
}

// simulate runs test in virtual time, on n validators that do not know each other yet.
func simulate(t *testing.T, n int, cfg Config, test func(*testing.T, *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{t: t, cfg: cfg, net: simlink.New(simlink.Config{Link: simlink.Link{Latency: latency}})}
		t.Cleanup(func() { _ = c.net.Close() })
		c.newHost = func(m *member) host.Host {
			h, err := c.net.NewHost(m.ip, libp2p.Identity(m.nodeKey))
			require.NoError(t, err)
			t.Cleanup(func() { _ = h.Close() })
			return h
		}
		test(t, c.populate(n))
	})
}

var transports = map[string]func(testing.TB, ...libp2p.Option) host.Host{"tcp": hosttest.New, "quic": hosttest.NewQUIC}

func onLoopback(t testing.TB, transport string, n int, cfg Config) *cluster {
	c := &cluster{t: t, cfg: cfg}
	c.newHost = func(m *member) host.Host { return transports[transport](t, libp2p.Identity(m.nodeKey), flow.Muxer()) }
	return c.populate(n)
}

func (c *cluster) populate(n int) *cluster {
	for range n {
		c.set = append(c.set, peerstore.Validator{Key: c.invent().key})
	}
	for _, m := range c.members {
		c.start(m)
	}
	return c
}

// invent adds a member that is neither in the set nor started.
func (c *cluster) invent() *member {
	signer, err := peerstore.GenerateKey(peerstore.Ed25519)
	require.NoError(c.t, err)
	m := &member{signer: signer, key: signer.Key(), nodeKey: hosttest.NodeKey(c.t), ip: simlink.Addr(len(c.members))}
	c.members = append(c.members, m)
	return m
}

func (c *cluster) start(m *member) *member {
	h := c.newHost(m)
	store, err := peerstore.Open(peerstore.Config{Network: testNetwork, NodeKey: m.nodeKey, Validators: c.set})
	require.NoError(c.t, err)
	c.t.Cleanup(func() { _ = store.Close() })
	binding, err := peerstore.Bind(m.signer, testNetwork, h.ID())
	require.NoError(c.t, err)
	require.NoError(c.t, store.SetBinding(binding))
	store.SetAddrs(h.Addrs())
	service, err := New(h, store, c.cfg)
	require.NoError(c.t, err)
	c.t.Cleanup(func() { _ = service.Close() })
	m.Service, m.events = service, service.Watch()
	return m
}

// crash ends a node without a word to its peers.
func (c *cluster) crash(m *member) {
	c.net.Crash(m.ip)
	require.NoError(c.t, m.host.Close())
	require.NoError(c.t, m.Close())
}

// introduce gives m the cards of others.
func (c *cluster) introduce(m *member, others ...*member) {
	for _, other := range others {
		if other != m {
			_, _, err := m.store.AddCard(other.store.OwnCard())
			require.NoError(c.t, err)
		}
	}
}

// mesh has all members dial each other at once, and waits for their Up events.
func (c *cluster) mesh() []*member {
	for _, m := range c.members {
		c.introduce(m, c.members...)
	}
	for _, m := range c.members {
		for range len(c.members) - 1 {
			c.expect(m, Up, time.Minute)
		}
	}
	return c.members
}

func (c *cluster) within(limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(c.t.Context(), limit)
	c.t.Cleanup(cancel)
	return ctx
}

func (c *cluster) expect(m *member, kind EventKind, limit time.Duration) Event {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), limit)
	defer cancel()
	event, err := m.events.Next(ctx)
	if err != nil {
		c.t.Fatalf("no %s event in %v: %+v", kind, limit, m.Validators())
	}
	require.Equal(c.t, kind, event.Kind, event.Reason)
	return event
}

// expectBoth wants the event on both members within one limit.
func (c *cluster) expectBoth(a, b *member, kind EventKind, limit time.Duration) {
	c.t.Helper()
	deadline := time.Now().Add(limit)
	c.expect(a, kind, limit)
	c.expect(b, kind, time.Until(deadline))
}

func (c *cluster) expectNoEvents(members ...*member) {
	c.t.Helper()
	for _, m := range members {
		event, err := m.events.Next(c.within(0))
		require.Error(c.t, err, "unexpected %+v", event)
	}
}

func (c *cluster) receive(m *member) Received {
	c.t.Helper()
	got, err := m.Receive(c.within(time.Minute))
	require.NoError(c.t, err)
	return got
}

// talk passes a message each way on each lane.
func (c *cluster) talk(a, b *member) {
	c.t.Helper()
	for _, pair := range [][2]*member{{a, b}, {b, a}} {
		for _, lane := range []Lane{Urgent, Bulk} {
			require.NoError(c.t, pair[0].SendToValidator(c.t.Context(), pair[1].key, Message{lane, []byte("hello")}))
			got := c.receive(pair[1])
			require.Equal(c.t, Received{pair[0].key, lane, []byte("hello"), got.Peering}, got)
		}
	}
}

func (m *member) statusOf(other *member) Status {
	for _, status := range m.Validators() {
		if status.Key == other.key {
			return status
		}
	}
	return Status{}
}

func numbered(lane Lane, n, size int) Message {
	payload := make([]byte, size)
	binary.BigEndian.PutUint32(payload, uint32(n))
	return Message{lane, payload}
}

func numberOf(got Received) int { return int(binary.BigEndian.Uint32(got.Payload)) }

// The times that the package promises.
const (
	downLimit    = 10 * time.Second
	healLimit    = 10 * time.Second
	restartLimit = 2 * time.Second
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

func ownStreams(m *member) (streams []network.Stream) {
	for _, conn := range m.host.Network().Conns() {
		for _, stream := range conn.GetStreams() {
			if id := stream.Protocol(); id == peeringProtocol || id == laneProtocol || id == channelProtocol {
				streams = append(streams, stream)
			}
		}
	}
	return streams
}

func (m *member) sign(t *testing.T, id peer.ID, expiry time.Time) *peerstore.Binding {
	binding := &peerstore.Binding{Network: testNetwork, Validator: m.key, Peer: id, Serial: m.store.NextSerial(m.key), Expiry: expiry}
	require.NoError(t, binding.Sign(m.signer))
	return binding
}

func (m *member) revocation(t *testing.T) *peerstore.Binding { return m.sign(t, "", time.Time{}) }

func (c *cluster) open(m *member, cfg ChannelConfig) *Channel {
	c.t.Helper()
	channel, err := m.OpenChannel(cfg)
	require.NoError(c.t, err)
	return channel
}

// take returns the number of the next message of a Channel or a Consumer.
func (c *cluster) take(from interface {
	Receive(context.Context) (Received, error)
}) int {
	c.t.Helper()
	got, err := from.Receive(c.within(time.Minute))
	require.NoError(c.t, err)
	return numberOf(got)
}

func number(n, size int) []byte { return numbered(Urgent, n, size).Payload }
