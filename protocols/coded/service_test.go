package coded

import (
	"context"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/flow"
)

func TestPayloadsOfEverySizeArriveOverRealSockets(t *testing.T) {
	for name, listen := range map[string]func(testing.TB, ...libp2p.Option) host.Host{"tcp": hosttest.New, "quic": hosttest.NewQUIC} {
		t.Run(name, func(t *testing.T) {
			c := &cluster{t: t, newHost: func(m *member) host.Host { return listen(t, libp2p.Identity(m.nodeKey), flow.Muxer()) }}
			budget := flow.NewBudget(0)
			all := c.populate(4).serve(Config{Budget: budget}, c.members...)
			sizes := []int{300_001, 0, 1, 70_000, DefaultMaxPayload}
			if testing.Short() {
				sizes = sizes[:4]
			}
			for i, size := range sizes {
				payload, result := c.send(all[i%4], size)
				require.Equal(t, 3, result.Delivered)
				c.expect(all[i%4], payload, all...)
			}
			for _, m := range all {
				require.NoError(t, m.Close())
			}
			require.Zero(t, budget.Used(flow.Queues)+budget.Used(flow.Inboxes))
		})
	}
}

func TestAProposalTakesAboutOneUploadAndTwoHops(t *testing.T) {
	simulate(t, 7, func(t *testing.T, c *cluster) {
		const size = 512 << 10
		all, best := c.ready(), time.Hour
		for _, origin := range all[:4] {
			payload, result := c.send(origin, size)
			require.Equal(t, Result{Attempted: 7, Delivered: 6, Skipped: 1, Relays: 6}, result)
			best = min(best, c.expect(origin, payload, all...))
			time.Sleep(time.Second)
		}
		require.Less(t, best, (size*8*time.Second/bandwidth+2*latency)*3/2)
	})
}

func TestAnUnusedServiceOpensNoStream(t *testing.T) {
	simulate(t, 2, func(t *testing.T, c *cluster) {
		a := c.serve(Config{}, c.members...)[0]
		time.Sleep(time.Minute)
		for _, stream := range a.peerings.Conn(c.members[1].key).GetStreams() {
			require.NotEqual(t, protocolID, stream.Protocol())
		}
	})
}

func TestAMessageWaitsUntilItsOriginIsExpected(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		all := c.ready()
		all[2].Expect([]peerstore.Key{})
		payload, _ := c.send(all[0], 1000)
		c.expectNothing(all[2])
		all[2].Expect([]peerstore.Key{all[0].key})
		require.Less(t, c.expect(all[0], payload, all...), 3*latency)
	})
}

func TestCloseLetsTheLastMessageOutAndEndsAReceive(t *testing.T) {
	simulate(t, 4, func(t *testing.T, c *cluster) {
		all := c.serve(Config{}, c.members...)
		ended := make(chan error)
		go func() {
			_, err := all[0].Receive(context.Background())
			ended <- err
		}()
		payload, _ := c.send(all[0], 300_000)
		require.NoError(t, all[0].Close())
		require.ErrorIs(t, <-ended, ErrClosed)
		_, err := all[0].Broadcast(t.Context(), nil)
		require.ErrorIs(t, err, ErrClosed)
		c.expect(all[0], payload, all...)
	})
}
