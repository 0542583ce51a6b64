package heads

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
)

func TestSyncWaitsForTheConnectedPeers(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		holder, offTopic, silent, n := c.add(nodeConfig{}), c.bare(nodeConfig{}), c.add(nodeConfig{}), c.bare(nodeConfig{})
		holder.announce("tip")
		n.connect(holder)
		n.connect(offTopic)
		require.NoError(t, n.join().Sync(within(t, time.Second)))
		require.True(t, n.knows(holder.id(), "tip"))

		n.connect(silent)
		c.net.Isolate(silent.cfg.ip)
		other, err := n.service.Join("other")
		require.NoError(t, err)
		require.ErrorIs(t, other.Sync(within(t, time.Second)), context.DeadlineExceeded)
		require.NoError(t, other.Sync(within(t, streamTimeout)), "a failed try counts")
	})
}

func TestSyncDoesNotWaitForARelayedPeer(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		cfg := nodeConfig{libp2p: []libp2p.Option{libp2p.EnableRelay()}}
		a, b, via := c.bare(cfg), c.bare(cfg), c.bare(cfg)
		defer hosttest.ConnectByRelay(t, a.host, b.host, via.host).Close()

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.NoError(t, a.join().Sync(ctx))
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
	for _, length := range []time.Duration{12 * time.Second, time.Duration(hosttest.Scaled(5, 1)) * time.Minute} {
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
