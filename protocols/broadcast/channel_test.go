package broadcast

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/protocols/flow"
)

func TestAMessageWaitsAtItsSenderUntilTheChannelIsOpen(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		a, b := c.mesh()[0], c.members[1]
		cfg := ChannelConfig{Name: "votes", QueueMessages: 3}
		out := c.open(a, cfg)
		for n := range 3 {
			require.NoError(t, out.Send(t.Context(), b.key, number(n, 4)))
		}
		require.ErrorIs(t, out.Send(t.Context(), b.key, nil), ErrQueueFull)
		time.Sleep(10 * time.Minute)
		require.Equal(t, 3, out.Stats().QueuedMessages)
		c.talk(a, b)

		in := c.open(b, cfg)
		for n := range 3 {
			require.Equal(t, n, c.take(in))
		}
		require.Equal(t, LaneStats{ReceivedMessages: 3, ReceivedBytes: 12}, in.Stats().LaneStats)
		require.Equal(t, LaneStats{SentMessages: 3, SentBytes: 12}, out.Stats().LaneStats)
		require.EqualValues(t, 1, out.Stats().Drops[DropQueueFull])
		c.expectNoEvents(a, b)
	})
}

func TestAFullChannelStallsNoOther(t *testing.T) {
	for _, lane := range []Lane{Urgent, Bulk} {
		simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
			a, b := c.mesh()[0], c.members[1]
			full, free := ChannelConfig{Name: "full", Lane: lane, QueueMessages: 10, InboxBytes: 1000}, ChannelConfig{Name: "free", Lane: lane}
			fullOut, fullIn, freeOut, freeIn := c.open(a, full), c.open(b, full), c.open(a, free), c.open(b, free)
			var sent atomic.Int64
			go func() {
				for n := 0; n < 100 && fullOut.SendWait(t.Context(), b.key, number(n, 99)) == nil; n++ {
					sent.Add(1)
				}
			}()
			time.Sleep(time.Minute)
			require.EqualValues(t, 20, sent.Load(), "ten in the inbox and ten in the queue")
			require.ErrorIs(t, fullOut.SendWait(c.within(time.Second), b.key, nil), context.DeadlineExceeded)
			require.ErrorIs(t, fullOut.Flush(c.within(time.Second)), context.DeadlineExceeded)

			require.NoError(t, freeOut.Send(t.Context(), b.key, number(7, 100_000)))
			require.NoError(t, freeOut.Flush(c.within(time.Second), b.key))
			require.Equal(t, 1, freeIn.Stats().InboxMessages)
			c.talk(a, b)
			for n := range 100 {
				require.Equal(t, n, c.take(fullIn))
			}
			c.expectNoEvents(a, b)
		})
	}
}

func TestAChannelCostsNoStreamUntilItIsUsed(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		a, b := c.mesh()[0], c.members[1]
		time.Sleep(time.Minute)
		goroutines, heap := runtime.NumGoroutine(), hosttest.LiveHeap()
		for n := range MaxChannels {
			c.open(a, ChannelConfig{Name: fmt.Sprint(n)})
		}
		_, err := a.OpenChannel(ChannelConfig{Name: "more"})
		require.ErrorIs(t, err, ErrTooManyChannels)
		time.Sleep(time.Minute)
		require.Len(t, ownStreams(a), 5)
		require.InDelta(t, goroutines, runtime.NumGoroutine(), 4)
		require.Less(t, hosttest.LiveHeap()-heap, int64(MaxChannels*4<<10))

		for n, out := range a.Channels() {
			require.NoError(t, out.Send(t.Context(), b.key, number(n, 4)))
		}
		time.Sleep(time.Minute)
		for n := range MaxChannels {
			require.Equal(t, n, c.take(c.open(b, ChannelConfig{Name: fmt.Sprint(n)})))
		}
		c.expectNoEvents(a, b)
	})
}

func TestChannelsThatCannotWorkAreRefused(t *testing.T) {
	simulate(t, 1, Config{}, func(t *testing.T, c *cluster) {
		a := c.members[0]
		small := c.open(a, ChannelConfig{Name: "small", MaxMessageSize: 10})
		require.Same(t, small, a.Channel("small"))
		require.ErrorIs(t, small.Send(t.Context(), a.key, make([]byte, 11)), ErrTooLarge)
		for cfg, want := range map[ChannelConfig]error{
			{}:                          ErrInvalidChannel,
			{Name: "a b"}:               ErrInvalidChannel,
			{Name: "a\n"}:               ErrInvalidChannel,
			{Name: "a", Weight: 1001}:   ErrInvalidChannel,
			{Name: "a", InboxBytes: -1}: ErrInvalidChannel,
			{Name: "a", MaxMessageSize: MaxChannelMessageSize + 1}: ErrInvalidChannel,
			{Name: "a", Lane: 2}: ErrUnknownLane,
			{Name: "small"}:      ErrChannelExists,
		} {
			_, err := a.OpenChannel(cfg)
			require.ErrorIs(t, err, want, "%+v", cfg)
		}
		require.Len(t, a.Channels(), 1)
	})
}

func TestAMessageLargerThanALaneTakesArrivesUnderTheSmallestBudget(t *testing.T) {
	size := MaxChannelMessageSize
	if testing.Short() {
		size = 2 * MaxMessageSize
	}
	c := onLoopback(t, "tcp", 2, Config{Timeout: time.Minute, Budget: flow.NewBudget(flow.MinMemory)})
	a, b := c.mesh()[0], c.members[1]
	cfg := ChannelConfig{Name: "blocks", Lane: Bulk, MaxMessageSize: size}
	out, in := c.open(a, cfg), c.open(b, cfg)
	payload := bytes.Repeat([]byte("12345678"), size/8)
	require.NoError(t, out.Send(t.Context(), b.key, payload))
	got, err := in.Receive(c.within(5 * time.Minute))
	require.NoError(t, err)
	require.True(t, bytes.Equal(payload, got.Payload))
	require.NoError(t, errors.Join(a.Close(), b.Close()))
	require.Zero(t, c.cfg.Budget.Used(flow.Inboxes)+c.cfg.Budget.Used(flow.Queues))
}

func TestEachChannelHasItsOwnRate(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		a, b := c.mesh()[0], c.members[1]
		for name, want := range map[string]time.Duration{"10": 2 * time.Second, "0": 0} {
			limit, _ := strconv.Atoi(name)
			out, in := c.open(a, ChannelConfig{Name: name}), c.open(b, ChannelConfig{Name: name, RateLimit: limit})
			for n := range 21 {
				require.NoError(t, out.Send(t.Context(), b.key, number(n, 4)))
			}
			require.NoError(t, out.Flush(t.Context()))
			began := time.Now()
			for n := range 21 {
				require.Equal(t, n, c.take(in))
			}
			require.InDelta(t, want, time.Since(began), float64(50*time.Millisecond))
		}
	})
}

func TestClosingAChannelEndsAPeeringOnlyIfAMessageIsLost(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		a, b := c.mesh()[0], c.members[1]
		cfg := ChannelConfig{Name: "epoch"}
		out, in := c.open(a, cfg), c.open(b, cfg)
		for n := range 3 * MaxChannels {
			require.NoError(t, out.Send(t.Context(), b.key, number(n, 4)))
			if n%2 == 0 {
				require.NoError(t, out.Close())
				require.ErrorIs(t, out.Send(t.Context(), b.key, nil), ErrClosed)
				out = c.open(a, cfg)
			}
			require.Equal(t, n, c.take(in))
			if n%3 == 0 {
				require.NoError(t, in.Close())
				_, err := in.Receive(t.Context())
				require.ErrorIs(t, err, ErrClosed)
				in = c.open(b, cfg)
			}
		}
		c.expectNoEvents(a, b)
		require.NoError(t, in.Close())
		require.Len(t, ownStreams(a), 5)

		require.NoError(t, out.Send(t.Context(), b.key, nil))
		require.NoError(t, out.Close())
		down := c.expect(a, Down, 0)
		require.Equal(t, 1, down.Lost)
		require.Contains(t, down.Reason, "channel epoch")
	})
}
