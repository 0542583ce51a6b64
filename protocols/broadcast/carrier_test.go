package broadcast

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/protocols/broadcast/internal/pb"
)

func TestAPeerThatRefusesLanesIsRetriedSlowly(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		a, b := c.members[0], c.members[1]
		b.host.SetStreamHandler(laneProtocol, func(s network.Stream) { _ = s.ResetWithError(network.StreamResourceLimitExceeded) })
		c.introduce(a, b)
		time.Sleep(time.Minute)
		require.Less(t, len(c.unread(a)), 150, "each end tries about 30 times")

		b.host.SetStreamHandler(laneProtocol, streams.Hello(&b.gate, maxLaneHello, b.acceptLane))
		time.Sleep(healLimit)
		c.talk(a, b)
		_, _ = c.unread(a), c.unread(b)
		require.NoError(t, ownStreams(a)[0].Reset())
		c.expectBoth(a, b, Down, time.Second)
		c.expectBoth(a, b, Up, time.Second)
	})
}

func TestALaneThatDoesNotOpenIsNamedAsTheCause(t *testing.T) {
	for reason, handler := range map[string]network.StreamHandler{
		"lane: it went silent for 7s": func(network.Stream) {},
		"resource limit":              func(s network.Stream) { _ = s.ResetWithError(network.StreamResourceLimitExceeded) },
	} {
		simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
			c.members[1].host.SetStreamHandler(laneProtocol, handler)
			require.Contains(t, c.expect(c.mesh()[0], Down, downLimit).Reason, reason)
		})
	}
}

func TestAMessageAboveTheReceiversLimitEndsThePeering(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		a, b := c.mesh()[0], c.members[1]
		c.open(b, ChannelConfig{Name: "votes", MaxMessageSize: 10})
		require.NoError(t, c.open(a, ChannelConfig{Name: "votes"}).Send(t.Context(), b.key, make([]byte, 11)))
		require.Regexp(t, "channel votes: .* 11 bytes, the limit is 10", c.expect(b, Down, time.Second).Reason)
		require.Equal(t, 1, c.expect(a, Down, time.Second).Lost)
	})
}

func TestAPeerWithoutChannelsKeepsItsLanes(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		a, old := c.members[0], c.members[1]
		old.host.RemoveStreamHandler(channelProtocol)
		a.host.SetStreamHandler(peeringProtocol, streams.Hello(&a.gate, maxHello, func(ctx context.Context, s *streams.Stream, hello *pb.Hello) error {
			hello.Channels = false
			return a.answerHello(ctx, s, hello)
		}))
		c.introduce(old, a)
		c.expectBoth(a, old, Up, time.Second)
		votes := c.open(a, ChannelConfig{Name: "votes"})
		require.ErrorIs(t, votes.SendWait(t.Context(), old.key, nil), ErrNoChannels)
		result, err := votes.Broadcast(t.Context(), nil, a.Targets())
		require.NoError(t, err)
		require.Equal(t, Result{Attempted: 2, Skipped: 2}, result)
		require.EqualValues(t, 2, votes.Stats().Drops[DropNoChannels])
		c.talk(a, old)
		c.expectNoEvents(a, old)
	})
}

func TestAGapOnAChannelAlwaysComesWithANewPeering(t *testing.T) {
	for seed := range uint64(4) {
		simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
			a, b := c.mesh()[0], c.members[1]
			random, cfg := rand.New(rand.NewPCG(seed, 0)), ChannelConfig{Name: "votes", Lane: Lane(seed % 2)}
			out, in := c.open(a, cfg), c.open(b, cfg)
			for sent := 0; sent < 300; time.Sleep(time.Duration(random.IntN(1<<random.IntN(11))) * time.Millisecond) {
				if out.Send(t.Context(), b.key, number(sent, 4+random.IntN(5000))) == nil {
					sent++
				}
				time.Sleep(time.Duration(random.IntN(700)) * time.Millisecond)
				for _, stream := range ownStreams(c.members[random.IntN(2)]) {
					if stream.Protocol() == channelProtocol && random.IntN(4) == 0 {
						require.NoError(t, stream.Reset())
					}
				}
			}
			last, previous := Received{}, -1
			require.Greater(t, in.Stats().InboxMessages, 200)
			for range in.Stats().InboxMessages {
				got, err := in.Receive(t.Context())
				require.NoError(t, err)
				require.True(t, numberOf(got) == previous+1 || numberOf(got) > previous && got.Peering != last.Peering, "seed %d: %d after %d", seed, numberOf(got), previous)
				last, previous = got, numberOf(got)
			}
		})
	}
}

func TestAStreamThatWaitsForItsChannelMayBringNothing(t *testing.T) {
	for transport := range transports {
		t.Run(transport, func(t *testing.T) {
			c := onLoopback(t, transport, 2, Config{Timeout: time.Minute})
			a, b := c.mesh()[0], c.members[1]
			require.NoError(t, c.open(a, ChannelConfig{Name: "late"}).Send(t.Context(), b.key, number(7, 4)))
			p := a.current().remotes[b.key].live.Load()
			stream, err := streams.Open(t.Context(), p.conn, channelProtocol, time.Minute, &pb.ChannelHello{Peering: p.id, Name: "none"})
			require.NoError(t, err)
			_, _ = stream.Write([]byte("early"))
			_, err = stream.Read(make([]byte, 1))
			require.ErrorIs(t, stream.End(err), network.ErrReset)
			hosttest.Eventually(t, time.Minute, "the honest stream waits", func() bool {
				return slices.ContainsFunc(ownStreams(b), func(s network.Stream) bool { return s.Protocol() == channelProtocol })
			})
			require.Equal(t, 7, c.take(c.open(b, ChannelConfig{Name: "late"})))
		})
	}
}
