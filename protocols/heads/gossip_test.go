package heads

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	dht "github.com/libp2p/go-libp2p-kad-dht"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/discovery/routing"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
)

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
				nodes := c.addMany(scaled(50, 20), tc.cfg)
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

func TestPushesCarryWhatGossipsubDrops(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		nodes := c.line(5, nodeConfig{ServiceConfig: noPeriodic, noGossip: true})
		time.Sleep(meshTime)
		for i := range 40 {
			nodes[0].announce(fmt.Sprint(i))
			time.Sleep(100 * time.Millisecond)
		}
		require.NotEmpty(t, nodes[4].Latest(), "steady announcing must not put the pushes off for ever")
		allLearn(t, time.Second, nodes, nodes[0].id(), "39")
	})
}

func TestLateJoinerLearnsFromAQuietNetwork(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		nodes := c.line(3, nodeConfig{ServiceConfig: noPeriodic})
		nodes[0].announce("gone")
		nodes[1].announce("here")
		allLearn(t, 2*time.Second, nodes, nodes[0].id(), "gone")
		nodes[0].stop()
		time.Sleep(5 * time.Minute)

		connectsLate := c.add(nodeConfig{ServiceConfig: noPeriodic})
		joinsLate := c.bare(nodeConfig{ServiceConfig: noPeriodic})
		joinsLate.connect(nodes[2])
		time.Sleep(meshTime)
		start := time.Now()
		joinsLate.join()
		connectsLate.connect(nodes[2])
		late := []*node{connectsLate, joinsLate}
		allLearn(t, 2*time.Second, late, nodes[0].id(), "gone")
		allLearn(t, 2*time.Second, late, nodes[1].id(), "here")
		require.Less(t, time.Since(start), 2*time.Second)
		require.Equal(t, []peer.ID{nodes[2].id()}, nodes[1].Peers())
	})
}

func ips(nodes []*node) []netip.Addr {
	var out []netip.Addr
	for _, n := range nodes {
		out = append(out, n.cfg.ip)
	}
	return out
}

func TestHealedPartitionMergesWithoutANewAnnouncement(t *testing.T) {
	// Connections outlive the short one, but not the long one.
	for _, length := range []time.Duration{12 * time.Second, 5 * time.Minute} {
		t.Run(length.String(), func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				nodes := c.line(8, nodeConfig{})
				left, right := nodes[:4], nodes[4:]
				time.Sleep(meshTime)
				c.net.Partition(ips(left), ips(right))
				nodes[0].announce("left")
				nodes[7].announce("right")
				time.Sleep(length)
				allLearn(t, 0, left, nodes[0].id(), "left")
				allLearn(t, 0, right, nodes[7].id(), "right")
				require.Len(t, nodes[3].Latest(), 1)
				want := slices.Concat(nodes[0].Latest(), nodes[7].Latest())

				c.net.Heal()
				nodes[3].connect(nodes[4])
				allLearn(t, 12*time.Second, nodes, nodes[0].id(), "left")
				allLearn(t, 2*time.Second, nodes, nodes[7].id(), "right")
				for _, n := range nodes {
					require.ElementsMatch(t, want, n.Latest())
				}
			})
		})
	}
}

func TestRestartedOriginWinsWithItsClockSetBack(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		nodes := c.line(4, nodeConfig{})
		old := nodes[0]
		time.Sleep(meshTime)
		old.announce("old")
		allLearn(t, time.Second, nodes, old.id(), "old")
		before := old.Stats().Timestamp
		c.net.Crash(old.cfg.ip)
		old.stop()

		nodes[0] = c.add(nodeConfig{key: old.cfg.key, ip: old.cfg.ip, clockBack: 24 * time.Hour})
		heard := nodes[0].record()
		nodes[0].announce("new")
		require.Less(t, nodes[0].Stats().Timestamp, before)
		nodes[0].connect(nodes[1])
		allLearn(t, 2*time.Second, nodes, old.id(), "new")
		require.Equal(t, before+1, nodes[3].Latest()[0].Timestamp)
		for _, a := range heard() {
			require.Equal(t, headList("new"), a.Heads)
		}

		// The neighbour's gossipsub may have forgotten that the origin is on the topic.
		nodes[3].announce("reply")
		allLearn(t, 5*time.Second, nodes, nodes[3].id(), "reply")
	})
}

func TestTwoInstancesOfOneKeyKeepToTheRate(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		cfg := nodeConfig{ServiceConfig: ServiceConfig{AnnounceInterval: time.Second}}
		middle := c.line(2, cfg)
		cfg.key = hosttest.NodeKey(t)
		twins := c.addMany(2, cfg)
		for i, twin := range twins {
			twin.connect(middle[i])
			twin.announce(fmt.Sprint(i))
		}
		heard := twins[0].record()
		time.Sleep(10 * time.Second)
		require.Greater(t, len(heard()), 2)
		require.LessOrEqual(t, len(heard()), 11)
	})
}

func TestBurstEndsOnTheLastAndDiesDown(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		nodes, meter := c.metered(10, nodeConfig{ServiceConfig: ServiceConfig{SeenIDs: 16}})
		ring(nodes, 1, 3)
		time.Sleep(meshTime)
		before := meter.during(30 * time.Second)

		first := nodes[0].Stats().Timestamp
		for i := range 10_000 {
			nodes[0].announce(fmt.Sprint(i))
			if i%10 == 0 {
				time.Sleep(5 * time.Millisecond)
			}
		}
		allLearn(t, time.Second, nodes, nodes[0].id(), "9999")
		require.InDelta(t, 51, nodes[0].Stats().Timestamp-first, 1, "the first, ten a second for 5 s, and perhaps the last")

		time.Sleep(5 * time.Second)
		settled := nodes[5].Stats()
		require.Equal(t, 16, settled.SeenIDs)
		require.InEpsilon(t, before.bytes, meter.during(30*time.Second).bytes, 0.2)
		require.Equal(t, settled, nodes[5].Stats())
	})
}

func TestLossyLinksConverge(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		nodes := c.addMany(8, nodeConfig{})
		ring(nodes, 1)
		for _, from := range ips(nodes) {
			for _, to := range ips(nodes) {
				c.net.SetLink(from, to, simlink.Link{Latency: 40 * time.Millisecond, Jitter: 20 * time.Millisecond, Loss: 0.15})
			}
		}
		for round := range 5 {
			for _, n := range nodes {
				n.announce(fmt.Sprint(round))
				time.Sleep(30 * time.Millisecond)
			}
		}
		for _, n := range nodes {
			allLearn(t, time.Minute, nodes, n.id(), "4")
		}
	})
}

func TestNodesFindEachOtherThroughNodesOffTheTopic(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		withDHT := func(mode dht.ModeOpt) *node {
			n := c.bare(nodeConfig{})
			table, err := dht.New(n.host, dht.Mode(mode), dht.ProtocolPrefix("/test"))
			require.NoError(t, err)
			n.closers = append(n.closers, func() { _ = table.Close() })
			n.cfg.Discovery = routing.NewRoutingDiscovery(table)
			return n
		}
		// As clients the two are in no routing table, so the DHT itself never connects them.
		between, a, b := withDHT(dht.ModeServer), withDHT(dht.ModeClient).join(), withDHT(dht.ModeClient)
		a.announce("a")
		time.Sleep(time.Minute)
		a.connect(between)
		b.connect(between)
		b.join()
		allLearn(t, 3*time.Second, []*node{b}, a.id(), "a")

		c.net.Partition(ips([]*node{a, between}), ips([]*node{b}))
		b.announce("b")
		hosttest.Eventually(t, time.Minute, "the connection ends", func() bool { return len(a.Peers())+len(b.Peers()) == 0 })
		time.Sleep(2 * time.Minute)
		c.net.Heal()
		allLearn(t, lonelySearchPause+discoveryTimeout, []*node{a}, b.id(), "b")
	})
}
