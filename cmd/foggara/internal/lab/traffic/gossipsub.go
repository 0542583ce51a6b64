package traffic

import (
	"context"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/foggara/foggara/protocols/broadcast"
)

const (
	// The node's own gossipsub is tuned for heads, so the comparison runs another
	// under its own protocol ID. Only the limit on size differs from the defaults.
	gossipsubID protocol.ID = "/lab" + pubsub.GossipSubID_v12
)

// joinGossipsub subscribes to the channels that the workloads send over gossipsub, until ctx ends.
func (s *sender) joinGossipsub(ctx context.Context) error {
	features := func(f pubsub.GossipSubFeature, _ protocol.ID) bool {
		return pubsub.GossipSubDefaultFeatures(f, pubsub.GossipSubID_v12)
	}
	router, err := pubsub.NewGossipSub(ctx, s.node.Host(),
		pubsub.WithGossipSubProtocols([]protocol.ID{gossipsubID}, features), pubsub.WithMaxMessageSize(2*broadcast.MaxMessageSize))
	if err != nil {
		return err
	}
	s.topics = map[Channel]*pubsub.Topic{}
	for _, c := range []Channel{Gossipsub, GossipsubVotes} {
		if !s.uses(c) {
			continue
		}
		if s.topics[c], err = router.Join(string(c)); err != nil {
			return err
		}
		// The buffer stands for the application, which takes messages at once.
		subscription, err := s.topics[c].Subscribe(pubsub.WithBufferSize(4096))
		if err != nil {
			return err
		}
		s.spawn(func(ctx context.Context) error {
			for {
				message, err := subscription.Next(ctx)
				if err != nil {
					return err
				}
				s.delivered(c, s.names[message.GetFrom()], message.Data)
			}
		})
	}
	return nil
}
