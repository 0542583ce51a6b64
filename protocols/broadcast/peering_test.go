package broadcast

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
)

// On any connection that is left open, a hello can cross the cut, though its
// answer cannot. The cut comes while the lanes open, or before the spare closes.
func TestAOneWayCutAfterCrossedDialsBringsNoFalseUp(t *testing.T) {
	for i, wait := range []time.Duration{0, 0, time.Second, time.Second} {
		simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
			a, b := c.mesh()[i%2], c.members[1-i%2]
			time.Sleep(wait)
			c.net.Cut(a.ip, b.ip)
			c.expectBoth(a, b, Down, downLimit)
			time.Sleep(time.Minute)
			c.expectNoEvents(a, b)
		})
	}
}

func TestADownEventSaysWhichSideEndedThePeering(t *testing.T) {
	for transport := range transports {
		t.Run(transport, func(t *testing.T) {
			c := onLoopback(t, transport, 2, Config{Timeout: time.Minute})
			a, b := c.mesh()[0], c.members[1]
			c.talk(a, b)
			require.NoError(t, a.host.Network().ClosePeer(b.host.ID()))
			require.Equal(t, "this node closed the connection", c.expect(a, Down, time.Minute).Reason)
			require.NotContains(t, c.expect(b, Down, time.Minute).Reason, "this node")
			c.expectBoth(a, b, Up, time.Minute)
			c.talk(a, b)
			require.NoError(t, b.Close())
			require.Equal(t, "it closed the peering", c.expect(a, Down, time.Minute).Reason)
			require.Equal(t, "this node closed", b.statusOf(a).Reason)
		})
	}
}

func TestAResetStreamIsReopenedAndLeavesNothingBehind(t *testing.T) {
	resets := 5000
	if testing.Short() {
		resets = 200
	}
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		a, b := c.mesh()[0], c.members[1]
		settle := func() (goroutines int, heap int64) {
			time.Sleep(time.Minute)
			require.Len(t, ownStreams(a), 5)
			require.Len(t, ownStreams(b), 5)
			return runtime.NumGoroutine(), hosttest.LiveHeap()
		}
		goroutines, heap := settle()
		conn := a.host.Network().Conns()[0]
		for i := range resets {
			m := c.members[i%2]
			time.Sleep(4 * latency)
			require.Len(t, ownStreams(m), 5)
			require.NoError(t, ownStreams(m)[i%5].Reset())
			c.expectBoth(a, b, Down, time.Second)
			c.expectBoth(a, b, Up, restartLimit)
		}
		c.talk(a, b)
		require.False(t, conn.IsClosed())
		goroutinesAfter, heapAfter := settle()
		require.InDelta(t, goroutines, goroutinesAfter, 4)
		require.Less(t, heapAfter, heap+1<<20)
	})
}
