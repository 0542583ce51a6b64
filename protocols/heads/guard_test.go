package heads

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pubsubpb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/protocols/heads/internal/pb"
)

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

// The listener speaks only gossipsub, as a client in another language may.
func TestGossipsubForwardsWhatRepairBroughtFirst(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		source, relay, listener := c.bare(nodeConfig{}), c.add(nodeConfig{}), c.bare(nodeConfig{})
		source.connect(relay)
		listener.connect(relay)
		gossip, _ := source.subscribeRaw()
		_, sub := listener.subscribeRaw()
		time.Sleep(meshTime)
		require.Empty(t, relay.Peers())

		data := encode(t, signed(t, source.cfg.key, 1, "tip"))
		source.pushRaw(relay, data)
		require.True(t, relay.knows(source.id(), "tip"))
		require.NoError(t, gossip.Publish(t.Context(), data))
		msg, err := sub.Next(within(t, time.Second))
		require.NoError(t, err)
		require.Equal(t, data, msg.Data)

		relay.announce("own")
		msg, err = sub.Next(within(t, time.Second))
		require.NoError(t, err)
		var a Announcement
		require.NoError(t, a.UnmarshalBinary(msg.Data))
		require.NoError(t, a.Verify())
		id := a.ID()
		require.Equal(t, string(id[:]), msg.ID)
		require.NotEmpty(t, msg.Signature)
	})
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

		for round := range scaled(16, 6) {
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
		require.Equal(t, settled, nodes[1].Stats(), "full nodes do not trade origins for ever")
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

func TestSilentStreamsAreBoundedAndExpire(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		n, mock, honest := c.add(nodeConfig{}), c.bare(nodeConfig{}), c.add(nodeConfig{})
		mock.connect(n)
		open := func() network.Stream {
			s, err := mock.host.NewStream(t.Context(), n.id(), repairProtocol)
			require.NoError(t, err)
			_, err = s.Write([]byte{100}) // a length, and then nothing
			require.NoError(t, err)
			return s
		}
		first := open()
		for range maxInboundPerPeer - 1 {
			open()
		}
		time.Sleep(time.Second)
		start := time.Now()
		_, err := io.ReadAll(open())
		require.ErrorIs(t, err, network.ErrReset)
		require.Less(t, time.Since(start), time.Second)

		honest.announce("tip")
		honest.connect(n)
		allLearn(t, time.Second, []*node{n}, honest.id(), "tip")
		_, err = io.ReadAll(first)
		require.ErrorIs(t, err, network.ErrReset)
		hosttest.Eventually(t, streamTimeout, "the streams are freed", func() bool {
			n.service.mu.Lock()
			defer n.service.mu.Unlock()
			return n.service.serving == 0 && len(n.service.inbound) == 0
		})
	})
}

func TestOnePeersSubscriptionsAreBounded(t *testing.T) {
	limit := newSubscriptionLimit(hosttest.New(t).Network())
	filter := func(p peer.ID, subscribe bool, topics ...string) int {
		var subs []*pubsubpb.RPC_SubOpts
		for _, topic := range topics {
			subs = append(subs, &pubsubpb.RPC_SubOpts{Topicid: &topic, Subscribe: &subscribe})
		}
		kept, err := limit.FilterIncomingSubscriptions(p, subs)
		require.NoError(t, err)
		return len(kept)
	}
	limit.sweepAt = 16
	require.Zero(t, filter("a", true, numbered(1, maxSubscriptionName+1)...))
	require.Equal(t, maxPeerSubscriptions, filter("a", true, numbered(2*maxPeerSubscriptions, 4)...))
	require.Equal(t, 1, filter("a", true, "0001", "new"))
	require.Equal(t, 1, filter("a", false, "0001"))
	require.Equal(t, 1, filter("a", true, "new", "newer"))
	for i := range 1000 {
		require.Equal(t, 1, filter(peer.ID(fmt.Sprint(i)), true, "topic"))
	}
	require.Less(t, len(limit.topics), 20, "peers that have left are forgotten")
}

// A fuzzed stream reaches the real handler of a node that holds one announcement.
func FuzzRepairStream(f *testing.F) {
	key := hosttest.NodeKey(f)
	held, news := signed(f, key, 1, "held"), signed(f, key, 2, "news")
	var push, exchange scriptedStream
	require.NoError(f, frame.Write(&push.in, &pb.Open{Network: testNetwork, Topic: testTopic}))
	require.NoError(f, frame.Write(&exchange.in, &pb.Open{Network: testNetwork, Topic: testTopic, Digest: make([]byte, 32)}))
	require.NoError(f, writeInventory(&exchange.in, inventory{have: []version{{news.Origin, 2, news.ID()}}, want: []peer.ID{held.Origin}}))
	for _, s := range []*scriptedStream{&push, &exchange} {
		require.NoError(f, frame.Write(&s.in, &pb.Delivery{Announcement: encode(f, news), Ttl: 1}))
		f.Add(s.in.Bytes())
	}
	n := newCluster(f).add(nodeConfig{})
	_, err := n.receive("peer", encode(f, held), 0)
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, data []byte) {
		s := &scriptedStream{}
		s.in.Write(data)
		n.service.handleStream(s)
		require.True(t, s.freed)
		for _, a := range n.Latest() {
			require.NoError(t, a.Verify())
		}
	})
}
