package heads

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
)

func TestJoinIsIdempotentAndBounded(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		n := c.add(nodeConfig{ServiceConfig: ServiceConfig{MaxTopics: 2}})
		for _, name := range []string{"", "a\nb", "\xff", strings.Repeat("x", MaxNameSize+1)} {
			_, err := n.service.Join(name)
			require.ErrorIs(t, err, ErrInvalidName)
		}
		other, err := n.service.Join("a topic/ü")
		require.NoError(t, err)
		_, err = n.service.Join("third")
		require.ErrorIs(t, err, ErrTooManyTopics)

		refusal := errors.New("not today")
		again, err := n.service.Join(testTopic, WithValidator(func(Announcement) error { return refusal }))
		require.NoError(t, err)
		require.Same(t, n.Topic, again)
		require.Equal(t, []*Topic{other, again}, n.service.Topics())
		require.ErrorIs(t, n.Announce(), ErrRejected)
		require.ErrorIs(t, n.Announce(), refusal)
		require.ErrorIs(t, other.Announce(make([]byte, MaxHeadSize+1)), ErrTooLarge)
		require.Empty(t, n.Latest())
	})
}

func TestLeaveAndRejoin(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		nodes := c.line(2, nodeConfig{})
		a, b := nodes[0], nodes[1]
		b.announce("before")
		allLearn(t, time.Second, nodes, b.id(), "before")
		left := b.Topic
		left.Leave()
		require.ErrorIs(t, left.Announce(), ErrClosed)
		require.Empty(t, b.service.Topics())
		hosttest.Eventually(t, 5*time.Second, "the peer is dropped", func() bool { return len(a.Peers()) == 0 })

		var err error
		b.Topic, err = b.service.Join(testTopic)
		require.NoError(t, err)
		left.Leave() // must not touch its successor
		allLearn(t, time.Second, nodes, b.id(), "before")
		b.announce("after")
		allLearn(t, time.Second, nodes, b.id(), "after")
	})
}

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

func TestWatcherGetsTheStateThenChanges(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		nodes := c.line(3, nodeConfig{})
		announceAll := func(head string) {
			for _, n := range nodes {
				n.announce(head)
			}
			time.Sleep(time.Second)
		}
		announceAll("first")
		w := nodes[0].Watch()
		require.ElementsMatch(t, nodes[0].Latest(), drain(t, w))

		// Every origin changes between any two reads, and still each gets its turn.
		turns := map[string]int{}
		for i := range 6 {
			announceAll(fmt.Sprint(i))
			a, err := w.Next(t.Context())
			require.NoError(t, err)
			require.Equal(t, headList(fmt.Sprint(i)), a.Heads)
			turns[a.Origin.String()]++
			a.Heads[0][0] = '!'
			require.True(t, nodes[0].knows(a.Origin, fmt.Sprint(i)), "the caller has its own copy")
		}
		for _, n := range nodes {
			require.Equal(t, 2, turns[n.id().String()])
		}
		require.Len(t, drain(t, w), 2, "the last one read is not repeated")
	})
}

func TestCloseEndsWaitingCalls(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		n := c.add(nodeConfig{})
		errs := make(chan error)
		first := n.Watch()
		for _, w := range []*Watcher{first, n.Watch()} {
			go func() {
				_, err := w.Next(t.Context())
				errs <- err
			}()
		}
		synctest.Wait()
		first.Close()
		require.ErrorIs(t, <-errs, ErrClosed)
		require.NoError(t, n.service.Close())
		require.ErrorIs(t, <-errs, ErrClosed)
		_, err := n.service.Join(testTopic)
		require.ErrorIs(t, err, ErrClosed)

		n.join().announce("a new service can use the same pubsub")
	})
}

func TestIdlePeerHoldsNoRepairStream(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		nodes := c.line(2, nodeConfig{ServiceConfig: noPeriodic})
		nodes[0].announce("tip")
		time.Sleep(meshTime)
		for _, n := range nodes {
			require.Len(t, n.Peers(), 1)
			for _, s := range n.host.Network().Conns()[0].GetStreams() {
				require.NotEqual(t, repairProtocol, s.Protocol())
			}
			n.mu.Lock()
			links := len(n.repair.links)
			n.mu.Unlock()
			require.Zero(t, links)
		}
	})
}

// Both sides hold more than a stream's window and than one inventory frame.
func TestLargeTablesAreExchangedOverTCP(t *testing.T) {
	const each = inventoryChunk + 20
	var nodes []*node
	for range 2 {
		n := &node{t: t, host: hosttest.New(t)}
		t.Cleanup(n.stop)
		var err error
		n.pubsub, err = NewPubSub(t.Context(), n.host)
		require.NoError(t, err)
		nodes = append(nodes, n.join())
		for range each {
			_, err := n.receive("peer", encode(t, signed(t, hosttest.NodeKey(t), 1, numbered(4, MaxHeadSize)...)), 0)
			require.NoError(t, err)
		}
	}
	nodes[0].connect(nodes[1])
	hosttest.Eventually(t, time.Minute, "both hold all", func() bool {
		return nodes[0].Stats().Origins == 2*each && nodes[1].Stats().Origins == 2*each
	})
	require.Equal(t, nodes[0].Latest(), nodes[1].Latest())
}
