package heads

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pubsubpb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"
)

func TestAFloodOfBadMessagesLeavesFewIDsAndStopsNobodyElse(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		nodes, mock := c.line(2, nodeConfig{}), c.bare(nodeConfig{})
		mock.connect(nodes[0])
		gossip, _ := mock.subscribeRaw()
		time.Sleep(meshTime)
		for i := range 4 * peerRefusalBurst {
			require.NoError(t, gossip.Publish(t.Context(), fmt.Append(nil, "noise ", i)))
			time.Sleep(time.Millisecond)
		}
		time.Sleep(time.Second)
		var taken uint64
		for _, count := range nodes[0].Stats().Drops {
			taken += count
		}
		require.Positive(t, taken)
		require.LessOrEqual(t, taken, uint64(peerRefusalBurst+peerRefusalRate))
		nodes[1].announce("tip")
		allLearn(t, pushDelay/2, nodes, nodes[1].id(), "tip")
	})
}

// passed returns how many of count messages the screen lets through.
func passed(s *screen, from peer.ID, topic string, size, count int) int {
	rpc := new(pubsub.RPC)
	for range count {
		rpc.Publish = append(rpc.Publish, &pubsubpb.Message{Topic: &topic, Data: make([]byte, size)})
	}
	_ = s.inspect(from, rpc)
	return len(rpc.Publish)
}

func TestOnlyHeadsTopicsHaveTheSmallerSizeLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, topic := newScreen(), pubsubTopic(testNetwork, testTopic)
		require.Equal(t, 10, passed(s, "a", topic, maxEncodedSize, 10))
		require.Equal(t, 1, passed(s, "a", topic, maxEncodedSize+1, 10))
		require.Equal(t, 10, passed(s, "a", "transactions", maxEncodedSize+1, 10))
	})
}

func TestManyPeersShareOneAllowance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, topic := newScreen(), pubsubTopic(testNetwork, testTopic)
		const peers = 1000
		taken := 0
		for i := range peers {
			for from := peer.ID(fmt.Sprint(i)); passed(s, from, topic, 1, 1) == 1; taken++ {
				s.RejectMessage(&pubsub.Message{Message: &pubsubpb.Message{Topic: &topic}, ReceivedFrom: from}, pubsub.RejectValidationFailed)
			}
		}
		require.LessOrEqual(t, taken, allRefusalBurst+peers)
		require.Equal(t, 1, passed(s, "honest", topic, 1, 1))
	})
}
