package broadcast

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
)

func TestUpAndDownComeInOrderWithMessages(t *testing.T) {
	simulate(t, 3, Config{}, func(t *testing.T, c *cluster) {
		to, random := c.mesh()[0], rand.New(rand.NewPCG(1, 2))
		cfg := ChannelConfig{Name: "parts", Lane: Bulk, RateLimit: 200}
		l, err := to.Listen(c.open(to, cfg), to.Lane(Urgent))
		require.NoError(t, err)
		_, err = to.Receive(t.Context())
		require.ErrorIs(t, err, ErrLaneBusy)
		ctx := c.within(20 * time.Second)
		for _, from := range c.members[1:] {
			channels := []*Channel{c.open(from, cfg), from.Lane(Urgent)}
			go func() {
				for n := 0; wait.Sleep(ctx, 5*time.Millisecond); n++ {
					if _ = channels[n%2].Send(ctx, to.key, number(n, 4)); n%100 == 99 {
						_ = from.Disconnect(to.key, "", 0)
					}
				}
			}()
		}

		live, messages, downs := map[peerstore.Key]uint64{}, uint64(0), 0
		for d, err := l.Next(c.within(time.Minute)); err == nil; d, err = l.Next(c.within(time.Minute)) {
			switch {
			case d.Event == nil:
				require.Equal(t, live[d.From], d.Peering)
				require.Equal(t, d.Channel.Name() == "parts", numberOf(d.Received)%2 == 0)
				messages++
			case d.Event.Kind == Up:
				require.Zero(t, live[d.From])
				live[d.From] = d.Peering
			default:
				require.Equal(t, live[d.From], d.Peering)
				live[d.From], downs = 0, downs+1
			}
			if random.IntN(500) == 0 {
				time.Sleep(2 * time.Second)
			}
		}
		require.Greater(t, downs, 40)
		require.Equal(t, to.Channel("parts").Stats().ReceivedMessages+to.Lane(Urgent).Stats().ReceivedMessages, messages)
	})
}

func TestAListenerDropsOnlyWhatEarlierPeeringsLeft(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		from, to := c.mesh()[0], c.members[1]
		send := func(n int) {
			require.NoError(t, from.SendToValidator(t.Context(), to.key, numbered(Bulk, n, 4)))
			require.NoError(t, from.Lane(Bulk).Flush(t.Context()))
		}
		send(0)
		require.NoError(t, from.Disconnect(to.key, "", 0))
		time.Sleep(time.Second)
		send(1)
		send(2)
		l, err := to.Listen(to.Lane(Bulk))
		require.NoError(t, err)
		s, err := l.Accept(t.Context())
		require.NoError(t, err)
		d, err := s.Receive(t.Context())
		require.NoError(t, err)
		require.Equal(t, 1, numberOf(d.Received))
		require.EqualValues(t, 1, to.Stats().Drops[DropPeeringEnded])

		l.Close()
		_, err = s.Receive(t.Context())
		require.ErrorIs(t, err, ErrClosed)
		require.Equal(t, 2, numberOf(c.receive(to)))
	})
}

func TestAListenerThatIsNotReadBoundsAValidatorsPeerings(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		from, to := c.mesh()[0], c.members[1]
		l, err := to.Listen(to.Lane(Urgent))
		require.NoError(t, err)
		for range 2 * maxSessions {
			require.NoError(t, from.Disconnect(to.key, "", 0))
			time.Sleep(time.Second)
		}
		require.Len(t, c.unread(to), 2*maxSessions-1)
		require.Contains(t, from.statusOf(to).Reason, "earlier peerings")
		for range 2 {
			_, err := l.Next(t.Context())
			require.NoError(t, err)
		}
		c.expect(to, Up, healLimit)
	})
}
