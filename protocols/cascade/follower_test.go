package cascade

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/wait"
)

// keepWriting appends a record twice a second until stop is called.
func (n *node) keepWriting() (stop func()) {
	ctx, cancel := context.WithCancel(n.c.t.Context())
	var writing sync.WaitGroup
	writing.Go(func() {
		for wait.Sleep(ctx, 500*time.Millisecond) {
			if _, err := n.Append(context.Background(), payload("a", n.Status().Applied+1)); err != nil {
				n.c.t.Error(err)
			}
		}
	})
	return func() { cancel(); writing.Wait() }
}

// isTree reports whether every follower's feeders lead to the writer, as its
// path says, and requires that nobody feeds more than its limit.
func isTree(t *testing.T, writer *node, followers []*node) bool {
	feeders, fed := map[peer.ID]peer.ID{}, map[peer.ID]int{}
	for _, n := range append([]*node{writer}, followers...) {
		st := n.Status()
		feeders[n.id] = st.Feeder
		for _, s := range st.Slots {
			if s.Connected {
				fed[n.id]++
			}
		}
		require.LessOrEqual(t, fed[n.id], n.svc.cfg.MaxFollowers)
	}
	for _, n := range followers {
		var path []peer.ID
		for id := feeders[n.id]; id != "" && len(path) <= len(followers); id = feeders[id] {
			path = slices.Insert(path, 0, id)
		}
		if len(path) == 0 || path[0] != writer.id || !slices.Equal(path, n.Status().Path) {
			return false
		}
	}
	return true
}

func TestFollowersBuildATreeAndMendIt(t *testing.T) {
	count, limit := 50, 4
	if testing.Short() {
		count, limit = 14, 2
	}
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.writer(seats(limit))
		bootstrap := c.joined(writer, seats(limit))
		followers := []*node{bootstrap}
		// upload returns what the writer sends, of every protocol, to spread 200 kB.
		upload := func(count int) uint64 {
			for len(followers) < count {
				followers = append(followers, c.add(seats(limit)))
			}
			for _, n := range followers {
				if n.Log == nil {
					n.connect(bootstrap).open(writer.Config())
				}
			}
			hosttest.Eventually(t, soon, "a tree", func() bool { return isTree(t, writer, followers) })
			converge(writer, followers...)
			before := c.net.Stats(writer.ip).SentBytes
			var payloads [][]byte
			for i := range uint64(1000) {
				payloads = append(payloads, payload("a", writer.Status().Applied+1+i))
			}
			_, err := writer.Append(t.Context(), payloads...)
			require.NoError(t, err)
			converge(writer, followers...)
			return c.net.Stats(writer.ip).SentBytes - before
		}
		few, many := upload(limit), upload(count)
		t.Logf("the writer sent %d bytes for %d followers and %d for %d", few, limit, many, count)
		require.Less(t, many, few*5/4)

		// The relay with the largest subtree, other than the one that everybody knows.
		below := map[peer.ID][]*node{}
		for _, n := range followers {
			for _, id := range n.Status().Path {
				below[id] = append(below[id], n)
			}
		}
		victim := slices.MaxFunc(followers[1:], func(a, b *node) int { return len(below[a.id]) - len(below[b.id]) })
		require.GreaterOrEqual(t, len(below[victim.id]), 2)
		followers = slices.DeleteFunc(followers, func(n *node) bool { return n == victim })

		stop := writer.keepWriting()
		victim.crash()
		killed, missed := time.Now(), writer.Status().Applied+2
		hosttest.Eventually(t, 15*time.Second, "the subtree receives again", func() bool {
			return isTree(t, writer, followers) && !slices.ContainsFunc(followers, func(n *node) bool { return n.Status().Applied < missed })
		})
		t.Logf("a subtree of %d was back after %s", len(below[victim.id]), time.Since(killed))
		stop()
		converge(writer, followers...)
		followers[len(followers)-1].holds("a", 1, writer.Status().Applied)
	})
}

func TestOldSlotIsReleasedWhenItsFeederReturns(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.writer()
		relay := c.pinned(writer)
		leaf := c.pinned(relay).connect(writer)
		writer.write("a", 10)
		converge(writer, leaf)
		relay.crash()
		leaf.unpin().fedBy(writer)
		writer.write("a", 20)
		converge(writer, leaf)

		leaf.crash()
		require.Len(t, relay.start().Status().Slots, 1)
		leaf.start().connect(writer, relay)
		writer.write("a", 30)
		writer.confirms(30)
	})
}

func TestPinsThatFormACycleFeedNobody(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer, a, b := c.writer(), c.add(), c.add()
		a.open(LogConfig{Writers: ids(writer), From: b.addr()})
		b.open(LogConfig{Writers: ids(writer), From: a.addr()})
		time.Sleep(20 * time.Second)
		require.False(t, a.Status().Feeder == b.id && b.Status().Feeder == a.id)
		writer.write("a", 10)
		a.unpin().connect(writer)
		converge(writer, a, b)
	})
}
