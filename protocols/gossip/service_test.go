package gossip

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
	"github.com/foggara/foggara/protocols/heads"
)

// cluster starts hosts on simulated links, in virtual time.
type cluster struct {
	t     *testing.T
	links *simlink.Net
	hosts int
}

func simulate(t *testing.T, test func(*testing.T, *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{t: t, links: simlink.New(simlink.Config{Link: simlink.Link{Latency: 20 * time.Millisecond}})}
		t.Cleanup(func() { require.NoError(t, c.links.Close()) })
		test(t, c)
	})
}

// host returns a host, and a context that ends just before it closes.
func (c *cluster) host() (context.Context, host.Host) {
	c.hosts++
	h, err := c.links.NewHost(simlink.Addr(c.hosts))
	require.NoError(c.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	c.t.Cleanup(func() { cancel(); _ = h.Close() })
	return ctx, h
}

func (c *cluster) add(cfg Config, neighbours ...*Service) *Service {
	ctx, h := c.host()
	s, err := New(h, cfg, func(opts ...pubsub.Option) (*pubsub.PubSub, error) { return heads.NewPubSub(ctx, h, opts...) })
	require.NoError(c.t, err)
	c.t.Cleanup(func() { require.NoError(c.t, s.Close()) })
	for _, n := range neighbours {
		hosttest.Connect(c.t, h, n.host)
	}
	return s
}

// line returns nodes that are each connected to the one before.
func (c *cluster) line(configs ...Config) (nodes []*Service) {
	for i, cfg := range configs {
		nodes = append(nodes, c.add(cfg, nodes[max(0, i-1):]...))
	}
	return nodes
}

func subscribe(t *testing.T, s *Service, topic string) *Subscription {
	sub, err := s.Subscribe(topic)
	require.NoError(t, err)
	return sub
}

func publish(t *testing.T, s *Service, topic string, payloads ...[]byte) {
	_, err := s.Publish(t.Context(), topic, payloads...)
	require.NoError(t, err)
}

// drain returns what arrives until it is quiet.
func drain(t *testing.T, sub *Subscription) (got []Message) {
	for {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		m, err := sub.Next(ctx)
		if cancel(); err != nil {
			require.ErrorIs(t, err, context.DeadlineExceeded)
			return got
		}
		got = append(got, m)
	}
}

func TestTheFirstMessageCrossesNodesThatAreNotSubscribed(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		nodes := c.line(make([]Config, 6)...)
		far, own := subscribe(t, nodes[5], "tx"), subscribe(t, nodes[0], "tx")
		publish(t, nodes[0], "tx", []byte("pay"), []byte("pay"))
		m := Message{From: nodes[0].host.ID(), Payload: []byte("pay")}
		require.Equal(t, []Message{m, m}, drain(t, far))
		require.Equal(t, []Message{m, m}, drain(t, own))
	})
}

func TestATopicIsRelayedWhileItIsUsedAndNoLonger(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		nodes := c.line(make([]Config, 3)...)
		hosttest.Connect(t, nodes[0].host, nodes[2].host)
		sub := subscribe(t, nodes[0], "tx")
		time.Sleep(leaseTime + time.Minute)
		late := c.add(Config{}, c.add(Config{}, nodes[2]))
		time.Sleep(time.Second)
		require.Equal(t, 1, late.Stats().Topics)
		publish(t, late, "tx", nil)
		require.Len(t, drain(t, sub), 1)

		sub.Close()
		_, err := sub.Next(t.Context())
		require.ErrorIs(t, err, ErrClosed)
		time.Sleep(leaseTime + time.Minute)
		for _, n := range append(nodes, late) {
			require.Zero(t, n.Stats().Topics)
			require.Empty(t, n.pubsub.ListPeers("tx"))
		}
	})
}

func TestAPlainGossipsubPeerTakesPartFromAnywhere(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		nodes := c.line(make([]Config, 3)...)
		ctx, h := c.host()
		plain, err := pubsub.NewGossipSub(ctx, h)
		require.NoError(t, err)
		topic, err := plain.Join("tx")
		require.NoError(t, err)
		theirs, err := topic.Subscribe()
		require.NoError(t, err)
		hosttest.Connect(t, h, nodes[2].host)

		publish(t, nodes[0], "tx", make([]byte, MaxSize))
		m, err := theirs.Next(t.Context())
		require.NoError(t, err)
		require.Len(t, m.Data, MaxSize)
		ours := subscribe(t, nodes[0], "tx")
		require.NoError(t, topic.Publish(t.Context(), []byte("back")))
		require.Equal(t, []Message{{From: h.ID(), Payload: []byte("back")}}, drain(t, ours))
	})
}

func TestTheApplicationCanJoinATopicThatIsRelayed(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		nodes := c.line(Config{}, Config{Rate: 1}, Config{})
		sub := subscribe(t, nodes[2], "tx")
		time.Sleep(time.Second)
		topic, err := nodes[1].pubsub.Join("tx")
		require.NoError(t, err)
		_, err = topic.Subscribe()
		require.NoError(t, err)
		time.Sleep(roundInterval)
		// Its topic is no longer held to the rate of relaying.
		publish(t, nodes[0], "tx", make([]byte, MaxSize), make([]byte, MaxSize))
		require.Len(t, drain(t, sub), 2)
	})
}

func TestRelayingKeepsToItsRateOrIsOff(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		for relay, want := range map[Config]int{{Rate: 1}: 2, {NoRelay: true}: 0} {
			nodes := c.line(Config{}, relay, Config{})
			sub, half := subscribe(t, nodes[2], "tx"), make([]byte, MaxSize/2)
			publish(t, nodes[0], "tx", half, half, half)
			time.Sleep(5 * time.Second)
			require.Len(t, drain(t, sub), want)
			require.EqualValues(t, want/2, nodes[1].Stats().NotRelayed)
		}
	})
}

func TestABurstArrivesWhole(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		nodes := c.line(make([]Config, 3)...)
		sub := subscribe(t, nodes[2], "tx")
		publish(t, nodes[0], "tx", make([][]byte, 1000)...)
		require.Len(t, drain(t, sub), 1000)
	})
}

func TestASlowReaderIsToldWhatItMissed(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		const room = maxUnreadBytes / MaxSize
		node := c.add(Config{})
		sub := subscribe(t, node, "tx")
		for range room + 3 {
			publish(t, node, "tx", make([]byte, MaxSize))
		}
		synctest.Wait()
		require.Len(t, drain(t, sub), room)
		publish(t, node, "tx", nil)
		require.EqualValues(t, 3, drain(t, sub)[0].Missed)
		require.Equal(t, Stats{Topics: 1, Subscriptions: 1, Published: room + 4, Received: room + 1, Missed: 3}, node.Stats())
	})
}

func TestWhatIsRefusedSendsNothing(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		node := c.add(Config{})
		for _, topic := range []string{"", "a\nb", "\xff", strings.Repeat("x", 256), "/foggara/heads/1/demo/dag"} {
			_, err := node.Publish(t.Context(), topic, nil)
			require.ErrorIs(t, err, ErrInvalidTopic)
			_, err = node.Subscribe(topic)
			require.ErrorIs(t, err, ErrInvalidTopic)
		}
		_, err := node.Publish(t.Context(), "tx", nil, make([]byte, MaxSize+1))
		require.ErrorIs(t, err, ErrTooLarge)
		require.Zero(t, node.Stats())

		for i := range maxSubscriptions {
			subscribe(t, node, fmt.Sprint(i%2))
		}
		_, err = node.Subscribe("0")
		require.ErrorIs(t, err, ErrTooManySubscriptions)
		require.NoError(t, node.Close())
		_, err = node.Subscribe("0")
		require.ErrorIs(t, err, ErrClosed)
		require.Zero(t, node.Stats().Subscriptions)
	})
}
