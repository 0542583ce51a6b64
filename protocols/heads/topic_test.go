package heads

import (
	"errors"
	"io"
	"slices"
	"testing"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/protocols/heads/internal/pb"
)

func TestLeaveAndRejoin(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		nodes := c.line(2, nodeConfig{})
		a, b := nodes[0], nodes[1]
		b.announce("before")
		allLearn(t, time.Second, nodes, b.id(), "before")
		left := b.Topic
		left.Leave()
		require.ErrorIs(t, left.Announce(), ErrClosed)
		require.Empty(t, b.service.Topics())
		hosttest.Eventually(t, 5*time.Second, "the peer is dropped", func() bool { return len(a.Peers()) == 0 })

		var err error
		b.Topic, err = b.service.Join(testTopic)
		require.NoError(t, err)
		left.Leave() // must not touch its successor
		allLearn(t, time.Second, nodes, b.id(), "before")
		b.announce("after")
		allLearn(t, time.Second, nodes, b.id(), "after")
	})
}

// pushRaw pushes bytes that a service would not send, and waits until they are dealt with.
func (n *node) pushRaw(to *node, announcements ...[]byte) {
	s, err := n.host.NewStream(n.t.Context(), to.id(), repairProtocol)
	require.NoError(n.t, err)
	defer s.Close()
	require.NoError(n.t, frame.Write(s, &pb.Open{Network: testNetwork, Topic: testTopic}))
	for _, data := range announcements {
		// The other side may refuse one before it is all written.
		_ = frame.Write(s, &pb.Delivery{Announcement: data, Ttl: 6})
	}
	_ = s.CloseWrite()
	_, _ = io.Copy(io.Discard, s)
}

// subscribeRaw joins the test topic with gossipsub alone.
func (n *node) subscribeRaw() (*pubsub.Topic, *pubsub.Subscription) {
	topic, err := n.pubsub.Join(pubsubTopic(testNetwork, testTopic), pubsub.WithTopicMessageIdFn(messageID))
	require.NoError(n.t, err)
	sub, err := topic.Subscribe()
	require.NoError(n.t, err)
	return topic, sub
}

func TestBadAnnouncementsAreCountedAndDoNotSuppressTheRealOne(t *testing.T) {
	for _, path := range []string{"gossipsub", "repair"} {
		t.Run(path, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				nodes := c.line(2, nodeConfig{topic: []TopicOption{WithValidator(func(a Announcement) error {
					if len(a.Heads) == 0 {
						return errors.New("no heads")
					}
					return nil
				})}})
				mock := c.bare(nodeConfig{})
				mock.connect(nodes[0])
				gossip, _ := mock.subscribeRaw()
				time.Sleep(meshTime)
				send := func(data []byte) {
					if path == "repair" {
						mock.pushRaw(nodes[0], data)
					} else {
						require.NoError(t, gossip.Publish(t.Context(), data))
					}
				}

				key := hosttest.NodeKey(t)
				genuine := signed(t, key, 5, "real")
				badSignature, later := genuine.clone(), genuine.clone()
				badSignature.Signature[0]++
				later.Timestamp = 99
				elsewhere := Announcement{Network: "other", Topic: testTopic, Timestamp: 99, Heads: headList("x")}
				require.NoError(t, elsewhere.Sign(key))
				for _, a := range []Announcement{
					badSignature, later, elsewhere, signed(t, key, 99),
					signed(t, key, 99, numbered(MaxHeads+1, 2)...),
					signed(t, key, 99, numbered(1, MaxHeadSize+1)...),
					signed(t, key, 99, numbered(1, 2*maxEncodedSize)...),
				} {
					send(encode(t, a))
				}
				send([]byte("noise"))
				time.Sleep(time.Second)
				require.Equal(t, map[DropReason]uint64{DropSignature: 2, DropMalformed: 2, DropRejected: 1, DropTooLarge: 3}, nodes[0].Stats().Drops)
				require.Empty(t, nodes[0].Latest())
				require.Empty(t, nodes[1].Stats().Drops, "nothing bad is passed on")

				send(encode(t, genuine))
				allLearn(t, time.Second, nodes, genuine.Origin, "real")
			})
		})
	}
}

func TestFloodOfOriginsIsBoundedAndSparesTheProtected(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		const bound = 32
		validator, writer := signed(t, hosttest.NodeKey(t), 1, "validator"), signed(t, hosttest.NodeKey(t), 1, "writer")
		cfg := nodeConfig{
			ServiceConfig: ServiceConfig{MaxOrigins: bound, SeenIDs: 16, Protected: func(p peer.ID) bool { return p == validator.Origin }},
			topic:         []TopicOption{WithProtected(func(p peer.ID) bool { return p == writer.Origin })},
		}
		nodes := c.line(3, cfg)
		stalled := nodes[0].Watch()
		mock := c.bare(nodeConfig{})
		mock.connect(nodes[0])
		mock.connect(nodes[2])
		mock.pushRaw(nodes[0], encode(t, validator), encode(t, writer))
		_, err := stalled.Next(t.Context())
		require.NoError(t, err)

		for round := range hosttest.Scaled(16, 3) {
			var batch [][]byte
			for range maxPushes {
				batch = append(batch, encode(t, signed(t, hosttest.NodeKey(t), 1<<60, "flood")))
			}
			mock.pushRaw(nodes[round%2*2], batch...)
		}
		late := c.add(cfg)
		late.connect(nodes[1])
		nodes = append(nodes, late)
		allLearn(t, 2*time.Second, nodes, validator.Origin, "validator")
		allLearn(t, 2*time.Second, nodes, writer.Origin, "writer")

		time.Sleep(5 * time.Second)
		settled := nodes[1].Stats()
		time.Sleep(30 * time.Second)
		require.Equal(t, settled, nodes[1].Stats(), "full tables do not trade origins for ever")
		for _, n := range nodes {
			require.Equal(t, bound, n.Stats().Origins)
			require.Zero(t, n.Stats().PendingEvents)
			require.True(t, n.knows(validator.Origin, "validator") && n.knows(writer.Origin, "writer"))
		}
		require.Positive(t, nodes[0].Stats().Drops[DropEvicted])
		require.Len(t, drain(t, stalled), bound-1, "the stalled watcher gets what is held now, not the backlog")

		nodes[2].announce("honest")
		allLearn(t, time.Second, nodes, nodes[2].id(), "honest")
	})
}

func TestOtherNetworksAndTopicsStayApart(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a, b := c.add(nodeConfig{}), c.add(nodeConfig{ServiceConfig: ServiceConfig{Network: "other"}})
		same := c.add(nodeConfig{})
		second, err := same.service.Join("second")
		require.NoError(t, err)
		a.announce("a")
		a.connect(b)
		a.connect(same)
		time.Sleep(10 * time.Second)
		require.True(t, same.knows(a.id(), "a"))
		require.Empty(t, slices.Concat(b.Latest(), second.Latest()))
		require.Empty(t, slices.Concat(b.Peers(), second.Peers()))
	})
}
