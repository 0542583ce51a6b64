package heads

import (
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pubsubpb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"github.com/foggara/foggara/internal/tracer"
)

// Refused messages that gossipsub may take in, as a rate a second and a burst.
const (
	peerRefusalRate, peerRefusalBurst = 8, 128
	allRefusalRate, allRefusalBurst   = 256, 8192
	maxScreenedPeers                  = 4096
)

// screen keeps from gossipsub the messages on heads topics that it should not spend
// anything on. Gossipsub remembers a message's ID before it is validated, and has
// one size limit for all topics. What the screen drops in error, repair brings.
type screen struct {
	tracer.Silent
	// oversize lets one message a second that is too large reach its topic, which
	// counts it against the sender.
	oversize *rate.Limiter

	mu    sync.Mutex
	all   *rate.Limiter
	peers *simplelru.LRU[peer.ID, *rate.Limiter] // those that have sent a refused message
}

func newScreen() *screen {
	peers, _ := simplelru.NewLRU[peer.ID, *rate.Limiter](maxScreenedPeers, nil) // fails only for a size below 1
	return &screen{oversize: rate.NewLimiter(1, 1), all: rate.NewLimiter(allRefusalRate, allRefusalBurst), peers: peers}
}

func isHeadsTopic(name string) bool { return strings.HasPrefix(name, string(repairProtocol)+"/") }

// inspect takes such messages out of an RPC.
func (s *screen) inspect(from peer.ID, rpc *pubsub.RPC) error {
	rpc.Publish = slices.DeleteFunc(rpc.Publish, func(m *pubsubpb.Message) bool {
		return isHeadsTopic(m.GetTopic()) && (!s.admits(from) || len(m.GetData()) > maxEncodedSize && !s.oversize.Allow())
	})
	return nil
}

// admits refuses a peer past its own allowance, and once that of all is used up,
// any peer that has had a part in that.
func (s *screen) admits(from peer.ID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	own, ok := s.peers.Peek(from)
	return !ok || own.Tokens() >= 1 && (s.all.Tokens() >= 1 || own.Tokens() >= peerRefusalBurst)
}

// RejectMessage charges the peer whose message left an ID behind in vain.
func (s *screen) RejectMessage(m *pubsub.Message, reason string) {
	if !isHeadsTopic(m.GetTopic()) || reason == pubsub.RejectValidationQueueFull {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	own, ok := s.peers.Get(m.ReceivedFrom)
	if !ok {
		own = rate.NewLimiter(peerRefusalRate, peerRefusalBurst)
		s.peers.Add(m.ReceivedFrom, own)
	}
	own.Reserve() // which may leave a debt
	s.all.Allow()
}
