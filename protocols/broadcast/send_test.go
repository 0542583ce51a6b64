package broadcast

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/flow"
)

func TestEachTargetIsCountedByItsFirstMatchingRule(t *testing.T) {
	simulate(t, 6, Config{}, func(t *testing.T, c *cluster) {
		self, a, b, down, unverified, unknown := c.members[0], c.members[1], c.members[2], c.members[3], c.members[4], c.members[5]
		c.net.Isolate(unverified.ip)
		c.introduce(self, a, b, down, unverified)
		require.NoError(t, self.WaitReachable(c.within(time.Second), 3))
		require.NoError(t, down.Close())
		time.Sleep(time.Second)

		targets := []peerstore.Key{self.key, a.key, down.key, unverified.key, unknown.key, b.key, a.key}
		result, err := self.BroadcastToValidators(t.Context(), Message{}, targets)
		require.NoError(t, err)
		require.Equal(t, Result{7, 2, 1, 4, []peerstore.Key{down.key}}, result)
		require.Equal(t, 2, self.ReachableValidatorCount(targets))
		time.Sleep(time.Second)
		require.Equal(t, 1, a.statusOf(self).Lanes[Urgent].InboxMessages, "a repeated target gets one message")
		require.Equal(t, map[DropReason]uint64{"not_found": 1, "unverified": 1, "unreachable": 1, "queue_full": 0, "peering_ended": 0}, self.Stats().Drops)

		time.Sleep(dialTimeout)
		for _, want := range []struct {
			member *member
			err    error
			state  string
			reason string
		}{
			{self, ErrSelf, "self", ""},
			{a, nil, "reachable", ""},
			{down, ErrUnreachable, "unreachable", "hello"},
			{unverified, ErrUnverified, "unverified", "dial"},
			{unknown, ErrNotFound, "unknown", "no binding"},
			{c.invent(), ErrNotFound, "unknown", ""},
		} {
			require.ErrorIs(t, self.SendToValidator(t.Context(), want.member.key, Message{}), want.err)
			require.Equal(t, want.err == nil, self.IsValidatorReachable(want.member.key))
			require.Equal(t, want.state, self.statusOf(want.member).State.String())
			require.Contains(t, self.statusOf(want.member).Reason, want.reason)
		}
		require.InDelta(t, 2*latency, self.statusOf(a).RTT, float64(time.Millisecond))
	})
}

func TestABroadcastFailsOnlyWhenNothingWasTried(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		a := c.mesh()[0]
		refuses := func(ctx context.Context, msg Message, want error) {
			t.Helper()
			result, err := a.BroadcastToValidators(ctx, msg, a.Targets())
			require.ErrorIs(t, err, want)
			require.Zero(t, result)
			require.ErrorIs(t, a.SendToValidator(ctx, c.members[1].key, msg), want)
		}
		refuses(t.Context(), Message{Payload: make([]byte, MaxMessageSize+1)}, ErrTooLarge)
		refuses(t.Context(), Message{Lane: 2}, ErrUnknownLane)
		refuses(c.within(0), Message{}, context.DeadlineExceeded)
		require.NoError(t, a.store.SetBinding(a.revocation(t)))
		refuses(t.Context(), Message{}, ErrNoBinding)
		require.NoError(t, a.Close())
		refuses(t.Context(), Message{}, ErrClosed)
		_, err := a.Receive(t.Context())
		require.ErrorIs(t, err, ErrClosed)
		require.ErrorIs(t, a.WaitReachable(t.Context(), 1), ErrClosed)
	})
}

func TestMessagesArriveInOrderOverRealSockets(t *testing.T) {
	for transport := range transports {
		t.Run(transport, func(t *testing.T) {
			c := onLoopback(t, transport, 3, Config{Timeout: time.Minute})
			from := c.mesh()[0]
			sizes := []int{0, 0, 1, MaxMessageSize, 70_000}
			for size := range 2000 {
				sizes = append(sizes, size)
			}
			buffer := make([]byte, MaxMessageSize)
			for i, size := range sizes {
				copy(buffer, bytes.Repeat([]byte{byte(i)}, size))
				for _, lane := range []Lane{Urgent, Bulk} {
					result, err := from.BroadcastToValidators(t.Context(), Message{lane, buffer[:size]}, from.Targets())
					require.NoError(t, err)
					require.Equal(t, 2, result.Delivered)
				}
			}
			for _, to := range c.members[1:] {
				var next [2]int
				for range 2 * len(sizes) {
					got := c.receive(to)
					i := next[got.Lane]
					next[got.Lane]++
					require.Equal(t, from.key, got.From)
					require.True(t, bytes.Equal(bytes.Repeat([]byte{byte(i)}, sizes[i]), got.Payload), "message %d", i)
				}
			}
		})
	}
}

// BenchmarkFanOut sends 256-byte messages to every receiver in a closed loop,
// over peerings and over the bare coalescing streams that are their ceiling.
func BenchmarkFanOut(b *testing.B) {
	for _, transport := range []string{"tcp", "quic"} {
		for _, receivers := range []int{10, 100} {
			b.Run(fmt.Sprintf("%s/%d/foggara", transport, receivers), func(b *testing.B) { fanOut(b, transport, receivers, peeringStar) })
			b.Run(fmt.Sprintf("%s/%d/bare", transport, receivers), func(b *testing.B) { fanOut(b, transport, receivers, bareStar) })
		}
	}
}

// A star calls arrived on each receiver for each message given to send.
type star func(b *testing.B, transport string, receivers int, arrived func(receiver int)) (send func([]byte))

func fanOut(b *testing.B, transport string, receivers int, build star) {
	const burst, bursts = 128, 8 // 1,024 messages in flight
	var finished [bursts]atomic.Int64
	counts, free := make([]int, 16*receivers), make(chan struct{}, bursts)
	send := build(b, transport, receivers, func(receiver int) {
		count := &counts[16*receiver] // a cache line each
		if *count++; *count%burst == 0 && finished[*count/burst%bursts].Add(1)%int64(receivers) == 0 {
			<-free
		}
	})
	payload := make([]byte, 256)
	for b.Loop() {
		free <- struct{}{}
		for range burst {
			send(payload)
		}
	}
	b.StartTimer()
	for range bursts {
		free <- struct{}{}
	}
	b.StopTimer()
	b.ReportMetric(float64(b.N*burst*receivers)/b.Elapsed().Seconds(), "deliveries/s")
}

func peeringStar(b *testing.B, transport string, receivers int, arrived func(int)) func([]byte) {
	c := onLoopback(b, transport, 1+receivers, Config{})
	hub := c.members[0]
	c.introduce(hub, c.members...)
	require.NoError(b, hub.WaitReachable(b.Context(), -1))
	for i, m := range c.members[1:] {
		go func() {
			for _, err := m.Receive(b.Context()); err == nil; _, err = m.Receive(b.Context()) {
				arrived(i)
			}
		}()
	}
	targets := hub.Targets()
	return func(payload []byte) {
		if result, err := hub.BroadcastToValidators(b.Context(), Message{Payload: payload}, targets); result.Delivered != receivers {
			b.Fatal(result, err)
		}
	}
}

type bareWriter struct {
	mu      sync.Mutex
	waiting []byte
	wake    chan struct{}
}

func bareStar(b *testing.B, transport string, receivers int, arrived func(int)) func([]byte) {
	hub := transports[transport](b, flow.Muxer())
	writers := make([]bareWriter, receivers)
	for i := range writers {
		leaf := transports[transport](b, flow.Muxer())
		leaf.SetStreamHandler("/bare", func(s network.Stream) {
			in := bufio.NewReaderSize(s, 64<<10)
			for size, err := binary.ReadUvarint(in); err == nil; size, err = binary.ReadUvarint(in) {
				if _, err := io.ReadFull(in, make([]byte, size)); err == nil {
					arrived(i)
				}
			}
		})
		hosttest.Connect(b, hub, leaf)
		s, err := hub.NewStream(b.Context(), leaf.ID(), "/bare")
		require.NoError(b, err)
		w := &writers[i]
		w.wake = make(chan struct{}, 1)
		b.Cleanup(func() { close(w.wake) })
		go func() {
			var batch []byte
			for range w.wake {
				w.mu.Lock()
				batch, w.waiting = w.waiting, batch[:0]
				w.mu.Unlock()
				_, _ = s.Write(batch)
			}
		}()
	}
	return func(payload []byte) {
		for i := range writers {
			w := &writers[i]
			w.mu.Lock()
			w.waiting = append(binary.AppendUvarint(w.waiting, uint64(len(payload))), payload...)
			w.mu.Unlock()
			wait.Signal(w.wake)
		}
	}
}
