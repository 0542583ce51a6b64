package gossip

import (
	"slices"
	"strings"
	"testing"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
)

func TestABacklogHoldsBackOnlyLargeMessagesUntilItIsGone(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		nodes := c.line(make([]Config, 3)...)
		relay, sub := nodes[1], subscribe(t, nodes[2], "tx")
		queued := func() int {
			relay.limit.backlog.mu.Lock()
			defer relay.limit.backlog.mu.Unlock()
			return relay.limit.backlog.total
		}
		relayed := func() int {
			publish(t, nodes[0], "tx", make([]byte, smallSize), make([]byte, smallSize+1))
			return len(drain(t, sub))
		}
		require.Equal(t, 2, relayed())
		require.Zero(t, queued())

		// A subscriber that reads nothing.
		slow := c.add(Config{})
		for _, id := range slow.host.Mux().Protocols() {
			if strings.HasPrefix(string(id), "/meshsub/") {
				slow.host.SetStreamHandler(id, func(network.Stream) {})
			}
		}
		subscribe(t, slow, "tx")
		hosttest.Connect(t, slow.host, relay.host)
		time.Sleep(3 * time.Second)
		publish(t, relay, "tx", make([]byte, MaxSize), make([]byte, MaxSize))
		require.Len(t, drain(t, sub), 2)
		require.Equal(t, 2*MaxSize, queued())
		relay.limit.backlog.SendRPC(&pubsub.RPC{RPC: pb.RPC{Publish: slices.Repeat([]*pb.Message{{Data: make([]byte, 1<<20)}}, maxBacklog>>20)}}, slow.host.ID())
		require.Equal(t, 1, relayed())

		require.NoError(t, slow.host.Close())
		time.Sleep(time.Second)
		require.Equal(t, 2, relayed())
		require.Zero(t, queued())
	})
}
