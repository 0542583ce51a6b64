package broadcast

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/stretchr/testify/require"
)

// overtaken is a control stream whose writes vanish for a while, as if they
// waited in a TCP socket behind a backlog of messages.
type overtaken struct {
	network.Stream
	held *atomic.Bool
}

func (s overtaken) Write(b []byte) (int, error) {
	if s.held.Load() {
		return len(b), nil
	}
	return s.Stream.Write(b)
}

func TestAPeeringLivesWhileMessagesHoldUpItsHeartbeats(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		from, to := c.members[0], c.members[1]
		var held atomic.Bool
		answer := from.handler(from.answerHello)
		from.host.SetStreamHandler(peeringProtocol, func(s network.Stream) { answer(overtaken{s, &held}) })
		c.introduce(to, from)
		c.expectBoth(from, to, Up, time.Second)
		c.talk(from, to)

		held.Store(true)
		for n := range 30 {
			require.NoError(t, from.SendToValidator(t.Context(), to.key, numbered(Urgent, n, 150_000/8))) // the slowest link promised
			time.Sleep(time.Second)
		}
		c.expectNoEvents(from, to)
		c.expectBoth(from, to, Down, downLimit)
	})
}

func TestAOneWayCutEndsABusyPeeringOnBothSides(t *testing.T) {
	for cutOff := range 2 {
		simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
			a, b := c.mesh()[0], c.members[1]
			for n := range 150 {
				if n == 50 {
					c.net.Cut(c.members[cutOff].ip, c.members[1-cutOff].ip)
				}
				_ = a.SendToValidator(t.Context(), b.key, numbered(Urgent, n, 100))
				time.Sleep(downLimit / 100)
			}
			c.expectBoth(a, b, Down, 0)
		})
	}
}

func TestOnlyABacklogExcusesALateHeartbeat(t *testing.T) {
	var p pulse
	require.False(t, p.silent(100), "half the timeout is not silence")
	require.False(t, p.silent(100+minBacklog))
	require.True(t, p.silent(100+minBacklog+2400), "two probe packets are no backlog")
}
