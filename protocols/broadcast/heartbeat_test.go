package broadcast

import (
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/protocols/broadcast/internal/pb"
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
		answer := streams.Hello(&from.gate, maxHello, from.answerHello)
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
	var p heartbeats
	require.False(t, p.silent(100), "half the timeout is not silence")
	require.False(t, p.silent(100+minBacklog))
	require.True(t, p.silent(100+minBacklog+2400), "two probe packets are no backlog")
}

func TestACutIsNoticedAndHealsInTime(t *testing.T) {
	for name, cut := range map[string]func(c *cluster, a, b *member){
		"silent":  func(c *cluster, _, b *member) { c.net.Isolate(b.ip) },
		"one way": func(c *cluster, a, b *member) { c.net.Cut(a.ip, b.ip) },
		"cannot be dialled": func(c *cluster, _, b *member) {
			c.net.Firewall(b.ip)
			c.net.Isolate(b.ip)
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
				a, b := c.mesh()[0], c.members[1]
				random := rand.New(rand.NewPCG(1, 2))
				outages := []time.Duration{10 * time.Minute, 0}
				for range 8 {
					outages = append(outages, time.Duration(random.Int64N(int64(20*time.Second))))
				}
				for _, outage := range outages {
					time.Sleep(outage % (2 * time.Second)) // any phase of the heartbeats
					cut(c, a, b)
					c.expectBoth(a, b, Down, downLimit)
					require.ErrorIs(t, a.SendToValidator(t.Context(), b.key, Message{}), ErrUnreachable)
					time.Sleep(outage)
					c.net.Heal()
					c.expectBoth(a, b, Up, healLimit)
					c.talk(a, b)
					a, b = b, a
					if name == "cannot be dialled" {
						a, b = b, a
					}
				}
			})
		})
	}
}

func TestCrossedDialsLeaveOneConnection(t *testing.T) {
	simulate(t, 8, Config{}, func(t *testing.T, c *cluster) {
		c.mesh()
		time.Sleep(2 * spareAge)
		for _, m := range c.members {
			require.Len(t, m.host.Network().Conns(), len(c.members)-1)
		}
		c.expectNoEvents(c.members...)
	})
}

func FuzzHeartbeat(f *testing.F) {
	f.Add([]byte{8, 1, 16, 1, 24, 5, 32, 1})
	f.Fuzz(func(t *testing.T, wire []byte) {
		var beat pb.Heartbeat
		if proto.Unmarshal(wire, &beat) != nil {
			return
		}
		var p heartbeats
		p.start(time.Second, 0)
		p.ask()
		p.next(0)
		alive, rtt := p.hear(&beat)
		require.Equal(t, beat.Echo == 1 || beat.ReceivedBytes > 0, alive, "only what was sent can be echoed")
		require.GreaterOrEqual(t, rtt, time.Duration(0))
		alive, _ = p.hear(&beat)
		require.False(t, alive, "a repeat proves nothing")
	})
}
