package heads

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/protocols/heads/internal/pb"
)

// pairOn connects two nodes on so many more topics, with names of the greatest length.
func pairOn(c *cluster, count int) (a, b *node, ofA, ofB []*Topic) {
	cfg := nodeConfig{ServiceConfig: ServiceConfig{MaxTopics: count + 1}, noGossip: true}
	a, b = c.add(cfg), c.add(cfg)
	a.connect(b)
	time.Sleep(time.Second)
	join := func(n *node, name string) *Topic {
		topic, err := n.service.Join(name)
		require.NoError(c.t, err)
		require.NoError(c.t, topic.Sync(within(c.t, time.Second)))
		return topic
	}
	for i := range count {
		name := fmt.Sprintf("%0255d", i)
		ofA, ofB = append(ofA, join(a, name)), append(ofB, join(b, name))
	}
	return a, b, ofA, ofB
}

// countStreams counts the streams of one protocol that n serves from now on.
func (n *node) countStreams(id protocol.ID, handler network.StreamHandler) *atomic.Int64 {
	count := new(atomic.Int64)
	n.host.SetStreamHandler(id, func(s network.Stream) {
		count.Add(1)
		handler(s)
	})
	return count
}

// plant gives a topic an announcement that it tells nobody of.
func plant(t *testing.T, topic *Topic) {
	a := Announcement{Network: testNetwork, Topic: topic.name, Timestamp: 1, Heads: headList("planted")}
	require.NoError(t, a.Sign(hosttest.NodeKey(t)))
	result, err := topic.receive("", encode(t, a), 0)
	require.NoError(t, err)
	require.Equal(t, taken, result)
}

// roundTime is the longest pause between rounds, and the time for a round's exchanges.
const roundTime = 3750*time.Millisecond + 2*time.Second

func TestIdleTopicsShareAStream(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		count := hosttest.Scaled(maxDigests+10, 10)
		_, b, ofA, ofB := pairOn(c, count)
		exchanges, comparisons := b.countStreams(repairProtocol, b.service.handler()), b.countStreams(digestsProtocol, b.service.digestsHandler())
		time.Sleep(9 * time.Second)
		require.Zero(t, exchanges.Load())
		require.InDelta(t, 3*(1+count/maxDigests), comparisons.Load(), 3)
		require.NotZero(t, comparisons.Load())

		plant(t, ofA[3])
		ofB[5].Leave()
		time.Sleep(roundTime)
		require.Len(t, ofB[3].Latest(), 1)
		require.Empty(t, ofA[5].Peers())
		require.LessOrEqual(t, exchanges.Load(), int64(2))
	})
}

func TestEveryTopicIsRepairedWithAPeerThatComparesNone(t *testing.T) {
	for name, handler := range map[string]network.StreamHandler{
		"it lacks the protocol": nil,
		"its answer is short": func(s network.Stream) {
			_ = frame.Write(s, &pb.Matches{Equal: []bool{true}})
			_ = s.Close()
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				a, b, ofA, ofB := pairOn(c, hosttest.Scaled(maxInboundPerPeer+10, 4))
				for _, n := range []*node{a, b} {
					if n.host.RemoveStreamHandler(digestsProtocol); handler != nil {
						n.host.SetStreamHandler(digestsProtocol, handler)
					}
				}
				time.Sleep(roundTime) // identify's news sets off exchanges too
				for _, topic := range ofA {
					plant(t, topic)
				}
				time.Sleep(roundTime)
				for _, topic := range ofB {
					require.Len(t, topic.Latest(), 1)
				}
			})
		})
	}
}

func TestDigestsMatchOnlyOnTheNetworkAndWithinTheBound(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		n, stranger := c.add(nodeConfig{}), c.bare(nodeConfig{})
		stranger.connect(n)
		ask := func(network string, topics ...string) ([]bool, error) {
			ours, answer := &pb.Digests{Network: network}, new(pb.Matches)
			for _, topic := range topics {
				ours.Topics = append(ours.Topics, &pb.TopicDigest{Topic: topic, Digest: n.digest()})
			}
			err := streams.Call(t.Context(), stranger.host.Network().Conns()[0], digestsProtocol, time.Second, ours, func(s *streams.Stream) error {
				return frame.Read(s, answer, maxOpenFrame)
			})
			return answer.Equal, err
		}
		equal, err := ask("other", testTopic)
		require.NoError(t, err)
		require.Equal(t, []bool{false}, equal)
		require.Empty(t, n.Peers())

		equal, err = ask(testNetwork, "unknown", testTopic)
		require.NoError(t, err)
		require.Equal(t, []bool{false, true}, equal)

		_, err = ask(testNetwork, strings.Fields(strings.Repeat("x ", maxDigests+1))...)
		require.Error(t, err)
	})
}
