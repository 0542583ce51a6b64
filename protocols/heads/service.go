package heads

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	logging "github.com/ipfs/go-log/v2"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/discovery"
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"golang.org/x/time/rate"

	"github.com/foggara/foggara/internal/tasks"
	"github.com/foggara/foggara/internal/wait"
)

const repairProtocol protocol.ID = "/foggara/heads/1"

var log = logging.Logger("foggara/heads")

var (
	// ErrClosed reports a service, topic or watcher that is no longer in use.
	ErrClosed = errors.New("this node has left the topic, or the watcher is closed")
	// ErrTooManyTopics reports a Join beyond ServiceConfig.MaxTopics.
	ErrTooManyTopics = errors.New("too many topics")
	// ErrRejected reports heads that the topic's [WithValidator] check refused.
	ErrRejected = errors.New("the topic does not accept these heads")
)

// ServiceConfig sets up a [Service]. A number below 1 means its default.
type ServiceConfig struct {
	// Network keeps the topics of different networks apart. It is required.
	Network string
	// Discovery, if set, advertises each topic and finds other nodes on it.
	// Without it, heads travel only between connected nodes on the same topic.
	Discovery discovery.Discovery
	// Protected names the origins that no topic evicts; see [WithProtected].
	Protected func(peer.ID) bool

	MaxTopics        int           // topics joined at once (256)
	AnnounceInterval time.Duration // least time between this node's announcements on a topic (100 ms)
	RepairInterval   time.Duration // mean time between a topic's exchanges with a random peer (3 s)

	// These apply to each topic, as in [Config].
	Fanout, TTL, SeenIDs, MaxOrigins, MaxBytes int
}

// Service runs head gossip on a host. It is safe for concurrent use.
type Service struct {
	host   host.Host
	pubsub *pubsub.PubSub
	key    crypto.PrivKey
	cfg    ServiceConfig
	now    func() time.Time // starts the timestamps
	tasks  *tasks.Group

	started       time.Time
	spareSearches *rate.Limiter

	joinMu sync.Mutex // orders joining and leaving, which talk to pubsub

	mu      sync.Mutex
	topics  map[string]*Topic
	inRound map[peer.ID]bool // a round is not done with them yet
}

// New starts the service. The pubsub instance usually comes from [NewPubSub],
// and should be stopped after the service is closed.
func New(h host.Host, ps *pubsub.PubSub, cfg ServiceConfig) (*Service, error) {
	if err := checkName("network", cfg.Network); err != nil {
		return nil, err
	}
	if ps == nil {
		return nil, errors.New("heads needs a pubsub instance: make one with NewPubSub")
	}
	if cfg.MaxOrigins > maxInventory/2 {
		return nil, fmt.Errorf("MaxOrigins is %d: set at most %d", cfg.MaxOrigins, maxInventory/2)
	}
	key := h.Peerstore().PrivKey(h.ID())
	if key == nil {
		return nil, errors.New("heads signs with the host's private key, which is not in its peerstore")
	}
	cfg.MaxTopics = orDefault(cfg.MaxTopics, 256)
	cfg.AnnounceInterval = orDefault(cfg.AnnounceInterval, 100*time.Millisecond)
	cfg.RepairInterval = orDefault(cfg.RepairInterval, 3*time.Second)
	sub, err := h.EventBus().Subscribe([]any{
		new(event.EvtPeerIdentificationCompleted), new(event.EvtPeerConnectednessChanged),
	})
	if err != nil {
		return nil, fmt.Errorf("watch the host's peers: %w", err)
	}
	s := &Service{
		host: h, pubsub: ps, key: key, cfg: cfg, now: time.Now, tasks: tasks.New(context.Background()),
		topics: map[string]*Topic{}, inRound: map[peer.ID]bool{},
		started: time.Now(), spareSearches: rate.NewLimiter(rate.Every(spareSearchGap), spareSearchBurst),
	}
	s.tasks.Go(func(context.Context) { s.watchPeers(sub) })
	s.tasks.Go(s.runRounds)
	h.SetStreamHandler(repairProtocol, s.handler())
	h.SetStreamHandler(digestsProtocol, s.digestsHandler())
	return s, nil
}

// Join returns the named topic, and joins it first if need be. On a topic
// already joined, opts replace the earlier ones from now on.
func (s *Service) Join(topic string, opts ...TopicOption) (*Topic, error) {
	if err := checkName("topic", topic); err != nil {
		return nil, err
	}
	s.joinMu.Lock()
	defer s.joinMu.Unlock()
	if s.tasks.Cancelled() {
		return nil, ErrClosed
	}
	if t := s.topic(topic); t != nil {
		if !t.tasks.Cancelled() {
			t.configure(opts)
			return t, nil
		}
		t.unsubscribe() // a Leave is under way
	}
	if len(s.Topics()) >= s.cfg.MaxTopics {
		return nil, fmt.Errorf("%w: this node is on %d, so leave one or raise the limit", ErrTooManyTopics, s.cfg.MaxTopics)
	}
	t := newTopic(s, topic)
	t.configure(opts)
	if err := t.subscribe(); err != nil {
		t.tasks.Stop()
		return nil, fmt.Errorf("join topic %q: %w", topic, err)
	}
	// Listed before it greets anyone: of two nodes that join at once, one then finds the other.
	s.mu.Lock()
	s.topics[topic] = t
	s.mu.Unlock()
	for _, p := range s.host.Network().Peers() {
		t.greet(p)
	}
	t.tasks.Go(t.run)
	if s.cfg.Discovery != nil {
		t.tasks.Go(t.discover)
	}
	return t, nil
}

// Topics returns the joined topics, sorted by name.
func (s *Service) Topics() []*Topic {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.topics), func(a, b *Topic) int { return strings.Compare(a.name, b.name) })
}

// Close leaves every topic, and returns once the service's goroutines have ended.
func (s *Service) Close() error {
	s.joinMu.Lock()
	if !s.tasks.Cancelled() {
		s.host.RemoveStreamHandler(repairProtocol)
		s.host.RemoveStreamHandler(digestsProtocol)
	}
	s.tasks.Cancel()
	s.joinMu.Unlock()
	for _, t := range s.Topics() {
		t.Leave()
	}
	s.tasks.Stop()
	return nil
}

func (s *Service) topic(name string) *Topic {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.topics[name]
}

// watchPeers finds a topic's peers without pubsub, which can forget a peer's
// subscriptions when a stream breaks and never learn them again.
func (s *Service) watchPeers(sub event.Subscription) {
	defer func() { _ = sub.Close() }()
	for {
		select {
		case <-s.tasks.Context().Done():
			return
		case e := <-sub.Out():
			switch e := e.(type) {
			case event.EvtPeerIdentificationCompleted:
				for _, t := range s.Topics() {
					if slices.Contains(e.Protocols, repairProtocol) {
						t.greet(e.Peer)
					}
					wait.Signal(t.peersChanged)
				}
			case event.EvtPeerConnectednessChanged:
				if e.Connectedness != network.Connected {
					for _, t := range s.Topics() {
						t.forget(e.Peer)
					}
				}
			}
		}
	}
}

func (s *Service) connected(p peer.ID) bool {
	return s.host.Network().Connectedness(p) == network.Connected
}

func (s *Service) speaks(p peer.ID, wanted protocol.ID) bool {
	id, err := s.host.Peerstore().FirstSupportedProtocol(p, wanted)
	return err == nil && id != ""
}
