package broadcast

import (
	"context"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/peerstore"
)

var smallQueues = Config{QueueMessages: 10, InboxBytes: 1000}

// flood sends numbered messages until the target pushes back.
func flood(t *testing.T, from, to *member, lane Lane) (accepted int) {
	for ; ; accepted++ {
		if err := from.SendToValidator(t.Context(), to.key, numbered(lane, accepted, 99)); err != nil {
			require.ErrorIs(t, err, ErrQueueFull)
			return accepted
		}
		time.Sleep(3 * latency)
	}
}

func TestAFullLaneStallsNothingElse(t *testing.T) {
	simulate(t, 2, smallQueues, func(t *testing.T, c *cluster) {
		from, to := c.mesh()[0], c.members[1]
		accepted := flood(t, from, to, Bulk)
		require.Equal(t, 20, accepted)
		time.Sleep(time.Minute)
		require.NoError(t, from.SendToValidator(t.Context(), to.key, Message{}))
		time.Sleep(2 * latency)
		require.Equal(t, Urgent, c.receive(to).Lane, "urgent comes first")
		for i := range accepted {
			require.Equal(t, i, numberOf(c.receive(to)))
		}
		c.expectNoEvents(from, to)
	})
}

func TestReconnectingGainsNoRoomAndKeepsTheOrder(t *testing.T) {
	simulate(t, 2, smallQueues, func(t *testing.T, c *cluster) {
		from, to := c.mesh()[0], c.members[1]
		flood(t, from, to, Urgent)
		require.NoError(t, from.host.Network().ClosePeer(to.host.ID()))
		require.Equal(t, 10, c.expect(from, Down, time.Second).Lost)
		first := c.expect(to, Down, time.Second).Peering
		c.expect(from, Up, time.Second)
		second := c.expect(to, Up, time.Second).Peering
		require.Greater(t, second, first)
		require.Equal(t, 10, flood(t, from, to, Urgent), "the queue alone")
		for i := range 20 {
			got := c.receive(to)
			require.Equal(t, i%10, numberOf(got))
			require.Equal(t, []uint64{first, second}[i/10], got.Peering)
		}
	})
}

func TestTheRateLimitPushesBackOnOneSender(t *testing.T) {
	simulate(t, 3, Config{RateLimit: 100, QueueMessages: 100, InboxBytes: 1000}, func(t *testing.T, c *cluster) {
		to, loud, quiet := c.mesh()[0], c.members[1], c.members[2]
		ctx := c.within(5 * time.Second)
		go func() {
			for next := 0; ctx.Err() == nil; time.Sleep(time.Millisecond) {
				if loud.SendToValidator(ctx, to.key, numbered(Urgent, next, 4)) == nil {
					next++
				}
			}
		}()
		time.AfterFunc(time.Second, func() { _ = quiet.SendToValidator(ctx, to.key, numbered(Urgent, 0, 4)) })
		began, counts := time.Now(), map[peerstore.Key]int{}
		for got, err := to.Receive(ctx); err == nil; got, err = to.Receive(ctx) {
			require.Equal(t, counts[got.From], numberOf(got))
			counts[got.From]++
			if got.From == quiet.key {
				require.InDelta(t, time.Second+latency, time.Since(began), float64(time.Millisecond))
			}
		}
		require.InDelta(t, 505, counts[loud.key], 10)
		require.Equal(t, 1, counts[quiet.key])
		require.NotZero(t, loud.Stats().Drops[DropQueueFull])
		time.Sleep(time.Second)
	})
}

func TestQuietSendersKeepTheirShare(t *testing.T) {
	validators := 64
	if testing.Short() {
		validators = 8
	}
	const rounds, chatter = 3, 10
	simulate(t, validators, Config{QueueMessages: 16, InboxBytes: 1000, Heartbeat: 10 * time.Second}, func(t *testing.T, c *cluster) {
		// One dial for each pair halves the handshakes, which are most of the cost.
		for i, m := range c.members {
			c.introduce(m, c.members[:i]...)
		}
		time.Sleep(time.Second)
		chatty, asleep := c.mesh()[0], c.members[1]
		ctx, stop := context.WithCancel(t.Context())
		var readers sync.WaitGroup
		counts := make([]map[peerstore.Key]int, validators)
		for i, m := range c.members[2:] {
			counts[i] = map[peerstore.Key]int{}
			readers.Go(func() {
				for got, err := m.Receive(ctx); err == nil; got, err = m.Receive(ctx) {
					counts[i][got.From]++
				}
			})
		}
		for round := range rounds {
			for _, m := range c.members {
				result, err := m.BroadcastToValidators(ctx, numbered(Urgent, round, 99), m.Targets())
				require.NoError(t, err)
				require.True(t, m == chatty || result.Failed == 0)
			}
			for range chatter - 1 {
				result, err := chatty.BroadcastToValidators(ctx, numbered(Urgent, round, 99), chatty.Targets())
				require.NoError(t, err)
				require.Subset(t, []peerstore.Key{asleep.key}, result.FailedValidators)
			}
			time.Sleep(time.Minute / rounds)
		}
		stop()
		readers.Wait()
		require.NotZero(t, chatty.Stats().Drops[DropQueueFull])
		for _, count := range counts[:validators-2] {
			require.Len(t, count, validators-1)
			for from, n := range count {
				require.Equal(t, map[bool]int{true: rounds * chatter, false: rounds}[from == chatty.key], n)
			}
		}

		// The sleeper wakes, and hears each sender once before any twice.
		for round := range rounds {
			heard := map[peerstore.Key]bool{}
			for range validators - 1 {
				got := c.receive(asleep)
				heard[got.From] = true
				require.True(t, got.From == chatty.key || numberOf(got) == round)
			}
			require.Len(t, heard, validators-1)
		}
		c.expectNoEvents(c.members...)
	})
}

func TestAVoteIsReceivedWhileABulkBatchIsCopied(t *testing.T) {
	const proposals = 16
	c := onLoopback(t, "tcp", 2, Config{InboxBytes: 32 << 20, Timeout: time.Minute})
	from, to := c.mesh()[0], c.members[1]
	urgent, err := to.Consume(Urgent)
	require.NoError(t, err)
	bulk, err := to.Consume(Bulk)
	require.NoError(t, err)
	lanes := [...]*inbox{to.inboxes.of(to.Lane(Urgent).mailbox, from.key), to.inboxes.of(to.Lane(Bulk).mailbox, from.key)}
	waiting := func(lane Lane) uint64 { return lanes[lane].Stats().Waiting.Items }

	// The scheduler may let the batch finish first, so one success is enough.
	hosttest.Eventually(t, 30*time.Second, "a vote overtakes a batch", func() bool {
		require.NoError(t, from.SendToValidator(t.Context(), to.key, Message{}))
		for i := range proposals {
			require.NoError(t, from.SendToValidator(t.Context(), to.key, numbered(Bulk, i, 1<<20)))
		}
		hosttest.Eventually(t, time.Minute, "all arrive", func() bool { return waiting(Urgent) == 1 && waiting(Bulk) == proposals })
		batch := make([]Received, proposals)
		var reader sync.WaitGroup
		reader.Go(func() { _, _ = bulk.ReceiveBatch(t.Context(), batch) })
		for waiting(Bulk) == proposals {
			runtime.Gosched()
		}
		_, err := urgent.Receive(t.Context())
		require.NoError(t, err)
		overtook := waiting(Bulk) > 0
		reader.Wait()
		for i, got := range batch {
			require.Equal(t, i, numberOf(got))
		}
		return overtook
	})
}

func TestABatchEndsBeforeItDoublesTheInboxes(t *testing.T) {
	c := onLoopback(t, "tcp", 2, Config{InboxBytes: 32 << 20, Timeout: time.Minute})
	from, to := c.mesh()[0], c.members[1]
	for n := range 6 {
		require.NoError(t, from.SendToValidator(t.Context(), to.key, numbered(Urgent, n, maxBatchBytes/4)))
	}
	require.NoError(t, from.Lane(Urgent).Flush(t.Context()))
	consumer, err := to.Consume()
	require.NoError(t, err)
	for _, want := range []int{4, 2} {
		n, err := consumer.ReceiveBatch(t.Context(), make([]Received, 10))
		require.NoError(t, err)
		require.Equal(t, want, n)
	}
}
