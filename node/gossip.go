package node

import (
	"context"
	"sync/atomic"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/node/internal/lazypubsub"
	"github.com/foggara/foggara/protocols/gossip"
	"github.com/foggara/foggara/protocols/heads"
)

// scoreInterval is how often the peers with a bad score are counted.
const scoreInterval = 10 * time.Second

// Gossip returns the service that carries an application's own topics.
func (n *Node) Gossip() *gossip.Service { return n.gossip }

// startGossip starts gossipsub, which heads share.
func (n *Node) startGossip() (err error) {
	ctx, stop := context.WithCancel(context.Background())
	n.onClose(func() error { stop(); return nil })
	host, err := lazypubsub.New(n.host)
	if err != nil {
		return err
	}
	n.spawn(host.Run)
	n.gossip, err = gossip.New(n.host, n.cfg.Gossip, func(opts ...pubsub.Option) (_ *pubsub.PubSub, err error) {
		opts = append(opts, host.Option(), pubsub.WithPeerScoreInspect(countPenalised(&n.penalised), scoreInterval))
		n.pubsub, err = heads.NewPubSub(ctx, host, opts...)
		return n.pubsub, err
	})
	if err == nil {
		n.onClose(n.gossip.Close)
	}
	return err
}

func countPenalised(into *atomic.Int64) pubsub.PeerScoreInspectFn {
	return func(scores map[peer.ID]float64) {
		var count int64
		for _, score := range scores {
			if score < 0 {
				count++
			}
		}
		into.Store(count)
	}
}

func (c collector) collectGossip(s series) {
	stats := c.node.gossip.Stats()
	s.gauge("pubsub_topics", "Applications' topics that some member uses.", float64(stats.Topics))
	s.gauge("pubsub_subscriptions", "Open subscriptions.", float64(stats.Subscriptions))
	s.gauge("pubsub_penalised_peers", "Peers whose gossipsub score is below zero.", float64(c.node.penalised.Load()))
	s.counter("pubsub_published_total", "Messages published.", stats.Published)
	s.counter("pubsub_received_total", "Messages handed to subscriptions.", stats.Received)
	for reason, count := range map[string]uint64{"slow_reader": stats.Missed, "not_relayed": stats.NotRelayed} {
		s.with("reason", reason).counter("pubsub_dropped_total", "Messages not handed to a subscription, or not relayed.", count)
	}
}
