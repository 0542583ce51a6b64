package broadcast

import (
	"bytes"
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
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

func TestCloseFlushesForABoundedTime(t *testing.T) {
	simulate(t, 3, Config{}, func(t *testing.T, c *cluster) {
		from, to, silent := c.mesh()[0], c.members[1], c.members[2]
		c.net.Isolate(silent.ip)
		for i := range 100 {
			_, err := from.BroadcastToValidators(t.Context(), numbered(Bulk, i, 10_000), from.Targets())
			require.NoError(t, err)
		}
		began := time.Now()
		require.NoError(t, from.Close())
		require.Equal(t, from.cfg.FlushTimeout, time.Since(began))
		require.NoError(t, from.host.Close())
		for i := range 100 {
			require.Equal(t, i, numberOf(c.receive(to)))
		}
		lost := map[peerstore.Key]int{}
		for range 2 {
			down := c.expect(from, Down, 0)
			lost[down.Validator] = down.Lost
		}
		require.Equal(t, map[peerstore.Key]int{to.key: 0, silent.key: 100}, lost)
	})
}

func TestDefaultQueuesHoldWhatIsPromised(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		from, to := c.mesh()[0], c.members[1]
		c.net.Isolate(to.ip)
		for _, lane := range []Lane{Urgent, Bulk} {
			accepted := 0
			for from.SendToValidator(t.Context(), to.key, Message{lane, make([]byte, 4096)}) == nil {
				accepted++
			}
			require.GreaterOrEqual(t, accepted, 8192)
			require.Equal(t, 32<<20, from.statusOf(to).Lanes[lane].QueuedBytes)
		}
		require.True(t, from.IsValidatorReachable(to.key), "a full queue is still reachable")
	})
}

func TestSettingsThatCannotWorkAreRefused(t *testing.T) {
	for _, cfg := range []Config{{QueueBytes: -1}, {Timeout: -1}, {Heartbeat: time.Millisecond}, {Heartbeat: time.Second, Timeout: time.Second}} {
		_, err := New(nil, nil, cfg)
		require.Error(t, err, "%+v", cfg)
	}
}
