package broadcast

import (
	"context"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/protocols/broadcast/internal/pb"
)

func TestCrossedHellosSettleOnALongPath(t *testing.T) {
	for _, oneWay := range []time.Duration{300 * time.Millisecond, 700 * time.Millisecond} {
		for step := range time.Duration(7) {
			simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
				low, high := c.members[0], c.members[1]
				if high.host.ID() < low.host.ID() {
					low, high = high, low
				}
				c.net.SetLink(low.ip, high.ip, simlink.Link{Latency: oneWay})
				c.net.SetLink(high.ip, low.ip, simlink.Link{Latency: oneWay})
				c.introduce(high, low)
				time.Sleep(step * oneWay / 4)
				c.introduce(low, high)
				time.Sleep(30 * time.Second)
				require.Len(t, append(c.unread(low), c.unread(high)...), 2, "%v one way, step %d", oneWay, step)
				c.talk(low, high)
			})
		}
	}
}

func TestAPeerCannotFloodAWatcherWithPeerings(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		a, b := c.members[0], c.members[1]
		c.net.SetLink(a.ip, b.ip, simlink.Link{Latency: time.Millisecond})
		c.net.SetLink(b.ip, a.ip, simlink.Link{Latency: time.Millisecond})
		require.NoError(t, b.Close())
		hosttest.Connect(t, b.host, a.host)
		conn := b.host.Network().Conns()[0]
		for began := time.Now(); time.Since(began) < time.Second; {
			stream, err := streams.Open(t.Context(), conn, peeringProtocol, time.Second, b.hello(1))
			require.NoError(t, err)
			_ = frame.Read(stream, &pb.Hello{}, maxHello)
			require.NoError(t, stream.Reset())
		}
		require.InDelta(t, 2*int(time.Second/firstPause), len(c.unread(a)), 4)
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
		time.Sleep(warningTime)
		require.Empty(t, append(a.Warnings(), second.Warnings()...))
	})
}

func TestOnlyAProvenValidatorGetsAPeering(t *testing.T) {
	simulate(t, 3, Config{}, func(t *testing.T, c *cluster) {
		to, honest, victim := c.members[0], c.members[1], c.members[2]
		outsider := c.start(c.invent())
		for name, attempt := range map[string]struct {
			from   *member
			change func(*pb.Hello)
			reason string
		}{
			"no card":         {honest, func(h *pb.Hello) { h.Card = nil }, "bad card"},
			"a forged card":   {honest, func(h *pb.Hello) { h.Card = append([]byte{}, h.Card...); h.Card[len(h.Card)-1]++ }, "bad card"},
			"another's card":  {outsider, func(h *pb.Hello) { h.Card = victim.store.OwnCard() }, "the card belongs to"},
			"another network": {honest, func(h *pb.Hello) { h.Network = "main\x1b" }, `networks differ: "main\x1b"`},
			"another version": {honest, func(h *pb.Hello) { h.Versions = []uint32{2} }, "no version"},
			"outside the set": {outsider, func(*pb.Hello) {}, "outside the validator set"},
		} {
			c.net.Isolate(victim.ip)
			hosttest.Connect(t, attempt.from.host, to.host)
			conn := attempt.from.host.Network().ConnsToPeer(to.host.ID())[0]
			hello := attempt.from.hello(7)
			attempt.change(hello)
			control, err := streams.Open(t.Context(), conn, peeringProtocol, time.Second, hello)
			require.NoError(t, err)
			lane, err := streams.Open(t.Context(), conn, laneProtocol, time.Second, &pb.LaneHello{Peering: 7})
			require.NoError(t, err)

			var answer pb.Hello
			require.NoError(t, frame.Read(control, &answer, maxHello), name)
			require.Contains(t, answer.GetRefusal().GetReason(), attempt.reason, name)
			_, err = lane.Read(make([]byte, 1))
			require.ErrorIs(t, err, network.ErrReset, name)
		}
		c.expectNoEvents(to)
	})
}

func TestUnfinishedHellosAreBounded(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		to, honest := c.members[0], c.members[1]
		for range maxStrangerHandshakes/maxPeerHandshakes + 2 {
			stranger := c.newHost(c.invent())
			hosttest.Connect(t, stranger, to.host)
			go func() {
				for range 2 * maxPeerHandshakes {
					if stream, err := stranger.NewStream(t.Context(), to.host.ID(), peeringProtocol); err == nil {
						_, _ = stream.Write([]byte{100})
					}
				}
			}()
		}
		time.Sleep(500 * time.Millisecond)
		waiting := func() int { return len(ownStreams(to)) }
		require.Equal(t, maxStrangerHandshakes, waiting())
		c.introduce(to, honest)
		c.expectBoth(to, honest, Up, time.Second)
		time.Sleep(handshakeTimeout)
		require.Equal(t, 5, waiting(), "those of the peering")
	})
}

func FuzzHello(f *testing.F) {
	c := onLoopback(f, "tcp", 2, Config{})
	to, from := c.members[0], c.members[1]
	stranger := c.newHost(c.invent()).ID()
	seed, err := proto.Marshal(from.hello(1))
	require.NoError(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, wire []byte) {
		var hello pb.Hello
		if proto.Unmarshal(wire, &hello) == nil {
			_, err := to.check(context.Background(), &hello, stranger)
			require.Error(t, err)
			require.NotContains(t, reasonOf(err), "\n")
		}
	})
}
