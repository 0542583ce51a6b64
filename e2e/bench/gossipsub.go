package main

import (
	"bytes"
	"context"
	"math/rand/v2"
	"slices"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	// In a star of more than fullyConnected receivers, each also dials gossipDegree others.
	fullyConnected = 31
	gossipDegree   = 6
	tunedQueue     = 4096
)

var (
	// The default window is the size of the queues, which drop what does not fit.
	gossipDefault = gossipsub("Gossipsub, default", 32, nil)
	// Gossipsub writes each message by itself, so a larger window only makes a sample longer.
	gossipTuned = gossipsub("Gossipsub, tuned", 128, []pubsub.SubOpt{pubsub.WithBufferSize(tunedQueue)},
		pubsub.WithMessageSignaturePolicy(pubsub.LaxNoSign), // unsigned, and still identified by author and number
		pubsub.WithFloodPublish(true), pubsub.WithPeerOutboundQueueSize(tunedQueue), pubsub.WithValidateQueueSize(tunedQueue))
)

func gossipsub(name string, window int, subOpts []pubsub.SubOpt, opts ...pubsub.Option) contender {
	start := func(ctx context.Context, e *env, topo topology, deliver deliverFunc) (sendFunc, error) {
		hosts, err := newHosts(e, tcpTransport, topo.nodes)
		if err != nil {
			return nil, err
		}
		topics := make([]*pubsub.Topic, len(hosts))
		for i, h := range hosts {
			ps, err := pubsub.NewGossipSub(ctx, h, opts...)
			if err != nil {
				return nil, err
			}
			if topics[i], err = subscribe(ctx, e, ps, h.ID(), func(payload []byte) { deliver(i, payload) }, subOpts...); err != nil {
				return nil, err
			}
		}
		if err := connectHosts(ctx, hosts, gossipEdges(topo)); err != nil {
			return nil, err
		}
		for i, h := range hosts {
			if err := await(ctx, "subscriptions", func() bool { return len(topics[i].ListPeers()) == len(h.Network().Peers()) }); err != nil {
				return nil, err
			}
		}
		// The mesh forms at a heartbeat, and what is published before that is lost.
		if err := sleep(ctx, pubsub.GossipSubHeartbeatInterval*5/4); err != nil {
			return nil, err
		}
		return func(from int, payload []byte) error { return topics[from].Publish(ctx, bytes.Clone(payload)) }, nil
	}
	return contender{name: name, rival: true, window: window, start: start}
}

// subscribe joins the topic, and hands over what others publish until the trial ends.
func subscribe(ctx context.Context, e *env, ps *pubsub.PubSub, self peer.ID, handle func([]byte), opts ...pubsub.SubOpt) (*pubsub.Topic, error) {
	topic, err := ps.Join("votes")
	if err != nil {
		return nil, err
	}
	sub, err := topic.Subscribe(opts...)
	if err != nil {
		return nil, err
	}
	e.spawn(func() error {
		for {
			m, err := sub.Next(ctx)
			if err != nil {
				return err
			}
			if m.ReceivedFrom != self {
				handle(m.Data)
			}
		}
	})
	return topic, nil
}

// gossipEdges adds the connections among receivers over which gossipsub relays.
func gossipEdges(t topology) [][2]int {
	if t.nodes-t.senders <= fullyConnected {
		return allToAll(t.nodes).edges()
	}
	edges, random := t.edges(), rand.New(rand.NewPCG(1, 2))
	for i := t.senders; i < t.nodes; i++ {
		for range gossipDegree {
			j := t.senders + random.IntN(t.nodes-t.senders)
			if edge := [2]int{max(i, j), min(i, j)}; i != j && !slices.Contains(edges, edge) {
				edges = append(edges, edge)
			}
		}
	}
	return edges
}
