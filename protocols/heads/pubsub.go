package heads

import (
	"context"
	"crypto/sha256"
	"hash/maphash"
	"log/slog"
	"maps"
	"slices"
	"time"

	logging "github.com/ipfs/go-log/v2"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pubsubpb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	pubsubQueue = 256 // RPCs waiting for one peer, and messages waiting for validation
	// pubsubSeenTTL can be short, since a replayed announcement is stale anyway.
	pubsubSeenTTL = 30 * time.Second

	maxPeerSubscriptions = 1024 // pubsub topics tracked for one peer
	maxSubscriptionName  = 1024 // bytes in the name of one
)

// NewPubSub starts gossipsub with settings that suit heads; opts win over
// them. It stops when ctx ends. Other topics can share it.
func NewPubSub(ctx context.Context, h host.Host, opts ...pubsub.Option) (*pubsub.PubSub, error) {
	params := pubsub.DefaultGossipSubParams()
	// By default a quarter of all peers are told of each message, three times,
	// so its cost would grow with the network. The repair path does that job here.
	params.GossipFactor = 0
	params.Dlazy = 3
	params.HistoryGossip = 1
	params.Connectors = 1
	screen := newScreen()
	return pubsub.NewGossipSub(ctx, h, append([]pubsub.Option{
		pubsub.WithGossipSubParams(params),
		pubsub.WithPeerOutboundQueueSize(pubsubQueue),
		pubsub.WithValidateQueueSize(pubsubQueue),
		pubsub.WithSeenMessagesTTL(pubsubSeenTTL),
		pubsub.WithSubscriptionFilter(newSubscriptionLimit(h.Network())),
		pubsub.WithAppSpecificRpcInspector(screen.inspect),
		pubsub.WithRawTracer(screen),
		scoring(),
		pubsub.WithLogger(slog.New(logging.SlogHandler()).With("logger", "pubsub")),
	}, opts...)...)
}

// pubsubTopic is also the namespace for discovery.
func pubsubTopic(network, topic string) string {
	return string(repairProtocol) + "/" + network + "/" + topic
}

// messageID gives a message the ID of the announcement in it.
func messageID(m *pubsubpb.Message) string {
	id := sha256.Sum256(m.GetData())
	return string(id[:])
}

// subscriptionLimit bounds the topics that one peer can make pubsub track.
// Only pubsub's event loop touches it.
type subscriptionLimit struct {
	net     network.Network
	seed    maphash.Seed
	topics  map[peer.ID][]uint64 // hashes of names, sorted
	sweepAt int
}

func newSubscriptionLimit(net network.Network) *subscriptionLimit {
	return &subscriptionLimit{net: net, seed: maphash.MakeSeed(), topics: map[peer.ID][]uint64{}}
}

func (*subscriptionLimit) CanSubscribe(topic string) bool { return len(topic) <= maxSubscriptionName }

func (l *subscriptionLimit) FilterIncomingSubscriptions(p peer.ID, subs []*pubsubpb.RPC_SubOpts) ([]*pubsubpb.RPC_SubOpts, error) {
	// Pubsub does not tell a filter who has left.
	if len(l.topics) > l.sweepAt {
		maps.DeleteFunc(l.topics, func(p peer.ID, _ []uint64) bool { return l.net.Connectedness(p) == network.NotConnected })
		l.sweepAt = 2*len(l.topics) + 16
	}
	held := l.topics[p]
	var kept []*pubsubpb.RPC_SubOpts
	for _, sub := range subs {
		hash := maphash.String(l.seed, sub.GetTopicid())
		i, found := slices.BinarySearch(held, hash)
		switch {
		case found && !sub.GetSubscribe():
			held = slices.Delete(held, i, i+1)
		case found:
		case sub.GetSubscribe() && len(held) < maxPeerSubscriptions && l.CanSubscribe(sub.GetTopicid()):
			held = slices.Insert(held, i, hash)
		default:
			continue
		}
		kept = append(kept, sub)
	}
	l.topics[p] = held
	return kept, nil
}
