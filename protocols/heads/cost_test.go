package heads

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/metrics"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
)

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
	var rest, announcement [2]cost
	for i, size := range []int{10, scaled(60, 25)} {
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
