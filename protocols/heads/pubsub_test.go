package heads

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	pubsubpb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/metrics"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
)

func TestOnePeersSubscriptionsAreBounded(t *testing.T) {
	limit := newSubscriptionLimit(hosttest.New(t).Network())
	filter := func(p peer.ID, subscribe bool, topics ...string) int {
		var subs []*pubsubpb.RPC_SubOpts
		for _, topic := range topics {
			subs = append(subs, &pubsubpb.RPC_SubOpts{Topicid: &topic, Subscribe: &subscribe})
		}
		kept, err := limit.FilterIncomingSubscriptions(p, subs)
		require.NoError(t, err)
		return len(kept)
	}
	limit.sweepAt = 16
	require.Zero(t, filter("a", true, numbered(1, maxSubscriptionName+1)...))
	require.Equal(t, maxPeerSubscriptions, filter("a", true, numbered(2*maxPeerSubscriptions, 4)...))
	require.Equal(t, 1, filter("a", true, "0001", "new"))
	require.Equal(t, 1, filter("a", false, "0001"))
	require.Equal(t, 1, filter("a", true, "new", "newer"))
	for i := range 1000 {
		require.Equal(t, 1, filter(peer.ID(fmt.Sprint(i)), true, "topic"))
	}
	require.Less(t, len(limit.topics), 20, "peers that have left are forgotten")
}

// The listener speaks only gossipsub, as a client in another language may.
func TestGossipsubForwardsWhatRepairBroughtFirst(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		source, relay, listener := c.bare(nodeConfig{}), c.add(nodeConfig{}), c.bare(nodeConfig{})
		source.connect(relay)
		listener.connect(relay)
		gossip, _ := source.subscribeRaw()
		_, sub := listener.subscribeRaw()
		time.Sleep(meshTime)
		require.Empty(t, relay.Peers())

		data := encode(t, signed(t, source.cfg.key, 1, "tip"))
		source.pushRaw(relay, data)
		require.True(t, relay.knows(source.id(), "tip"))
		require.NoError(t, gossip.Publish(t.Context(), data))
		msg, err := sub.Next(within(t, time.Second))
		require.NoError(t, err)
		require.Equal(t, data, msg.Data)

		relay.announce("own")
		msg, err = sub.Next(within(t, time.Second))
		require.NoError(t, err)
		var a Announcement
		require.NoError(t, a.UnmarshalBinary(msg.Data))
		require.NoError(t, a.Verify())
		id := a.ID()
		require.Equal(t, string(id[:]), msg.ID)
		require.NotEmpty(t, msg.Signature)
	})
}

func TestSparseMeshHearsAnAnnouncementOnce(t *testing.T) {
	for name, tc := range map[string]struct {
		cfg    nodeConfig
		within time.Duration
	}{
		"both paths":        {nodeConfig{}, 2 * time.Second},
		"without gossipsub": {nodeConfig{noGossip: true}, 30 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				nodes := c.addMany(hosttest.Scaled(50, 10), tc.cfg)
				ring(nodes, 1, 7)
				var records []func() []Announcement
				for _, n := range nodes {
					records = append(records, n.record())
				}
				time.Sleep(meshTime)
				nodes[0].announce("tip")
				allLearn(t, tc.within, nodes, nodes[0].id(), "tip")
				time.Sleep(5 * time.Second)
				for _, heard := range records {
					require.Equal(t, nodes[0].Latest(), heard())
				}
			})
		})
	}
}

func TestAnnouncementBeforeAnyMeshArrives(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		nodes := c.addMany(5, nodeConfig{ServiceConfig: noPeriodic})
		nodes[0].announce("before connecting")
		for i := range 4 {
			nodes[i].connect(nodes[i+1])
		}
		nodes[4].announce("before the mesh")
		allLearn(t, 2*time.Second, nodes, nodes[0].id(), "before connecting")
		allLearn(t, 2*time.Second, nodes, nodes[4].id(), "before the mesh")
	})
}

// meter counts what a cluster's nodes write to their streams.
type meter struct {
	metrics.Reporter
	cluster       *cluster
	writes, bytes atomic.Int64
}

func (m *meter) LogSentMessageStream(size int64, _ protocol.ID, _ peer.ID) {
	m.writes.Add(1)
	m.bytes.Add(size)
}
func (*meter) LogSentMessage(int64)                             {}
func (*meter) LogRecvMessage(int64)                             {}
func (*meter) LogRecvMessageStream(int64, protocol.ID, peer.ID) {}

// cost is per node: stream writes, their bytes, and the bytes of all UDP packets.
type cost struct{ messages, bytes, wire float64 }

func (c cost) minus(d cost) cost {
	return cost{c.messages - d.messages, c.bytes - d.bytes, c.wire - d.wire}
}
func (c cost) per(n float64) cost { return cost{c.messages / n, c.bytes / n, c.wire / n} }

func (c *cluster) metered(count int, cfg nodeConfig) ([]*node, *meter) {
	m := &meter{cluster: c}
	cfg.libp2p = []libp2p.Option{libp2p.BandwidthReporter(m)}
	return c.addMany(count, cfg), m
}

func (m *meter) total() cost {
	sum := cost{messages: float64(m.writes.Load()), bytes: float64(m.bytes.Load())}
	for _, n := range m.cluster.nodes {
		sum.wire += float64(m.cluster.net.Stats(n.cfg.ip).SentBytes)
	}
	return sum.per(float64(len(m.cluster.nodes)))
}

func (m *meter) during(d time.Duration) cost {
	before := m.total()
	time.Sleep(d)
	return m.total().minus(before)
}

// measureCost returns the cost of a second at rest, and what one announcement
// of a 32-byte head adds. Each node dials the given number of random others.
func measureCost(c *cluster, size, dials, rounds int) (rest, announcement cost) {
	// A window outlasts gossipsub's talk of a message. Rounds span QUIC's 15 s keep-alives.
	const window = 5 * time.Second
	nodes, m := c.metered(size, nodeConfig{})
	rng := rand.New(rand.NewPCG(1, 1))
	for i, n := range nodes {
		var wg sync.WaitGroup
		for _, step := range rng.Perm(size - 1)[:dials] {
			other := nodes[(i+1+step)%size]
			wg.Go(func() { _ = n.host.Connect(c.t.Context(), peer.AddrInfo{ID: other.id(), Addrs: other.host.Addrs()}) })
		}
		wg.Wait()
		hosttest.Eventually(c.t, time.Minute, "the peers are found", func() bool { return len(n.Peers()) >= dials })
	}
	time.Sleep(2 * meshTime)
	idle := m.during(time.Duration(rounds) * window)
	before := m.total()
	for i := range rounds {
		head := fmt.Sprintf("%032d", i)
		nodes[i].announce(head)
		time.Sleep(window)
		allLearn(c.t, 0, nodes, nodes[i].id(), head)
	}
	return idle.per(float64(rounds) * window.Seconds()), m.total().minus(before).minus(idle).per(float64(rounds))
}

func TestCostPerNodeStaysFlat(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs large networks, and only counts")
	}
	var rest, announcement [2]cost
	for i, size := range []int{10, 60} {
		simulate(t, func(t *testing.T, c *cluster) {
			rest[i], announcement[i] = measureCost(c, size, 6, 3)
			t.Logf("%d nodes: %+v a second at rest, %+v an announcement", size, rest[i], announcement[i])
		})
	}
	require.Less(t, announcement[1].bytes, 1.5*announcement[0].bytes)
	require.Less(t, announcement[1].messages, 1.5*announcement[0].messages)
	require.Less(t, rest[1].bytes, 1.5*rest[0].bytes)
}

// BenchmarkCost counts in virtual time, so that a slow machine gives the same figures.
func BenchmarkCost(b *testing.B) {
	for _, tc := range []struct{ size, dials int }{{10, 6}, {100, 6}, {100, 30}} {
		b.Run(fmt.Sprintf("nodes=%d/dials=%d", tc.size, tc.dials), func(b *testing.B) {
			var rest, announcement cost
			measure := func(t *testing.T) {
				simulate(t, func(_ *testing.T, c *cluster) { rest, announcement = measureCost(c, tc.size, tc.dials, 9) })
			}
			for b.Loop() {
				// Virtual time needs a *testing.T, and this is the way to get one here.
				always := func(string, string) (bool, error) { return true, nil }
				require.True(b, testing.RunTests(always, []testing.InternalTest{{Name: "measure", F: measure}}))
			}
			b.ReportMetric(0, "ns/op")
			for unit, c := range map[string]cost{"node/s-at-rest": rest, "node/announcement": announcement} {
				b.ReportMetric(c.messages, "msgs/"+unit)
				b.ReportMetric(c.bytes, "B/"+unit)
				b.ReportMetric(c.wire, "wire-B/"+unit)
			}
		})
	}
}
