package broadcast

import (
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
)

// The times that the package promises.
const (
	downLimit    = 10 * time.Second
	healLimit    = 10 * time.Second
	restartLimit = 2 * time.Second
)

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

func TestAValidatorBehindAFirewallDialsOut(t *testing.T) {
	simulate(t, 4, Config{}, func(t *testing.T, c *cluster) {
		c.net.Firewall(c.members[0].ip)
		began := time.Now()
		c.mesh()
		require.Less(t, time.Since(began), time.Second)
		c.talk(c.members[0], c.members[3])
	})
}

func TestARestartedPeerIsBackInTime(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		a, b := c.mesh()[0], c.members[1]
		for i, away := range []time.Duration{0, 0, time.Second, 3 * time.Second, 7 * time.Second, 9 * time.Second, time.Minute, time.Minute} {
			c.crash(b)
			time.Sleep(away)
			if i%4 < 2 {
				b.ip = simlink.Addr(10 + i) // no stateless reset will help
			}
			c.introduce(c.start(b), a)
			began := time.Now()
			c.expect(a, Down, restartLimit)
			c.expectBoth(a, b, Up, restartLimit-time.Since(began))
			c.talk(a, b)
			require.Empty(t, append(a.Warnings(), b.Warnings()...))
			a, b = b, a
		}
	})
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

func TestASecondInstanceIsReportedAndTakesOverOnlyLater(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		a, first := c.mesh()[0], c.members[1]
		second := c.start(&member{signer: first.signer, key: first.key, nodeKey: first.nodeKey, ip: simlink.Addr(9)})
		c.introduce(second, a)
		for range 30 {
			time.Sleep(2 * time.Second)
			for _, m := range []*member{a, first, second} {
				require.Len(t, m.Warnings(), 1)
				require.Contains(t, m.Warnings()[0], "duplicate")
			}
		}
		c.expectNoEvents(a, first, second)
		c.talk(a, first)

		c.crash(first)
		c.expect(second, Up, healLimit)
		c.talk(a, second)
		time.Sleep(duplicateMemory)
		require.Empty(t, append(a.Warnings(), second.Warnings()...))
	})
}

func ownStreams(m *member) (streams []network.Stream) {
	for _, conn := range m.host.Network().Conns() {
		for _, stream := range conn.GetStreams() {
			if id := stream.Protocol(); id == peeringProtocol || id == laneProtocol {
				streams = append(streams, stream)
			}
		}
	}
	return streams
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
