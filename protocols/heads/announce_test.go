package heads

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
)

func TestFlushWaitsForTheLatestHeads(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		n := c.add(nodeConfig{})
		require.NoError(t, n.Flush(t.Context()))
		start := time.Now()
		n.announce("first")
		require.True(t, n.knows(n.id(), "first"))
		head := []byte("third")
		n.announce("second")
		require.NoError(t, n.Announce(head))
		head[0] = '!'
		require.True(t, n.knows(n.id(), "first"))
		require.NoError(t, n.Flush(t.Context()))
		require.True(t, n.knows(n.id(), "third"))
		require.Equal(t, 100*time.Millisecond, time.Since(start))
		own, ok := n.LatestOf(n.id())
		require.True(t, ok)
		require.Equal(t, n.Latest(), []Announcement{own})
		_, ok = n.LatestOf("stranger")
		require.False(t, ok)
	})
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
		nodes, meter := c.metered(hosttest.Scaled(10, 5), nodeConfig{ServiceConfig: ServiceConfig{SeenIDs: 16}})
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
		settled := nodes[len(nodes)/2].Stats()
		require.Equal(t, 16, settled.SeenIDs)
		require.InEpsilon(t, before.bytes, meter.during(30*time.Second).bytes, 0.2)
		require.Equal(t, settled, nodes[len(nodes)/2].Stats())
	})
}
