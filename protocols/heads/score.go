package heads

import (
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/peer"
)

// A peer's score is scoreCredit less the square of its recent invalid messages on each
// topic. Nothing else counts: rewards for traffic would punish quiet topics, penalties
// for a shared IP address a NAT or a sentry, and those for lateness a busy node.
const (
	// scoreCredit forgives three, since gossipsub takes a node's own message for invalid
	// when it comes back after a restart. It also keeps no record of a peer above zero.
	scoreCredit = 10

	scoreDecayInterval = 10 * time.Second
	scoreDecay         = 0.9 // which about halves the count in a minute
	// scoreRetention keeps a peer from clearing its score by connecting again.
	scoreRetention = 10 * time.Minute
)

func scoring() pubsub.Option {
	return pubsub.WithPeerScore(&pubsub.PeerScoreParams{
		Topics:           map[string]*pubsub.TopicScoreParams{},
		AppSpecificScore: func(peer.ID) float64 { return scoreCredit }, AppSpecificWeight: 1,
		DecayInterval: scoreDecayInterval, DecayToZero: 0.1,
		RetainScore: scoreRetention, SeenMsgTTL: pubsubSeenTTL,
	}, &pubsub.PeerScoreThresholds{
		// Below zero a peer leaves the mesh. Then it gets no gossip, and at last is not heard.
		GossipThreshold: -50, PublishThreshold: -100, GraylistThreshold: -250,
		// Nobody earns this much, so no peer chooses whom the node dials.
		AcceptPXThreshold: scoreCredit + 1,
	})
}

func topicScore() *pubsub.TopicScoreParams {
	return &pubsub.TopicScoreParams{
		TopicWeight: 1, InvalidMessageDeliveriesWeight: -1, InvalidMessageDeliveriesDecay: scoreDecay,
		TimeInMeshQuantum: time.Second, // it divides, even at a weight of 0
	}
}
