package gossip

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/internal/tasks"
	"github.com/foggara/foggara/internal/wait"
)

const (
	// MaxSize is the largest payload. With its signature it fits gossipsub's 1 MiB.
	MaxSize = 1_000_000
	// DefaultRate is the default of Config.Rate.
	DefaultRate = 8 << 20

	// settleTime covers a heartbeat of gossipsub, in which a new topic's mesh forms.
	settleTime = 1500 * time.Millisecond
	// Gossipsub drops what overflows its queues, so a burst is spread out.
	publishRate, publishBurst = 2000, 64
)

var (
	// ErrClosed means that the service or the subscription has been closed.
	ErrClosed = errors.New("the subscription or the node is closed")
	// ErrInvalidTopic reports an unusable name for a topic.
	ErrInvalidTopic = errors.New("invalid topic")
	// ErrTooLarge reports a payload above MaxSize.
	ErrTooLarge = errors.New("the message is too large")
	// ErrTooManyTopics means that the node has no room for another topic.
	ErrTooManyTopics = errors.New("too many topics")
	// ErrTooManySubscriptions means that the node has no room for another subscription.
	ErrTooManySubscriptions = errors.New("too many subscriptions")
)

// Config sets up a Service.
type Config struct {
	// NoRelay keeps the node off the topics that it has not subscribed to.
	NoRelay bool
	// Rate bounds the bytes a second that the node publishes, and apart from that
	// those that it passes on for topics that it has not subscribed to.
	Rate int
}

// Service publishes, subscribes and relays. It is safe for concurrent use.
type Service struct {
	host   host.Host
	pubsub *pubsub.PubSub
	cfg    Config
	tasks  *tasks.Group
	wake   chan struct{}

	limit                       relayLimit
	sendMessages, sendBytes     *rate.Limiter
	published, received, missed atomic.Uint64

	mu            sync.Mutex // never held while calling gossipsub
	leases        leases
	neighbours    map[network.Conn]*neighbour
	subscriptions map[*Subscription]struct{}
}

// New starts the service on the gossipsub that start makes with the given options.
// The caller stops that after Close, and may use any topic on it too.
func New(h host.Host, cfg Config, start func(...pubsub.Option) (*pubsub.PubSub, error)) (*Service, error) {
	if cfg.Rate < 0 {
		return nil, fmt.Errorf("the gossip rate is %d: set bytes a second, or 0 for the default", cfg.Rate)
	}
	cfg.Rate = cmp.Or(cfg.Rate, DefaultRate)
	s := &Service{
		host: h, cfg: cfg, tasks: tasks.New(context.Background()), wake: make(chan struct{}, 1),
		sendMessages: rate.NewLimiter(publishRate, publishBurst), sendBytes: newByteLimiter(cfg.Rate),
		neighbours: map[network.Conn]*neighbour{}, subscriptions: map[*Subscription]struct{}{},
	}
	s.limit.bytes, s.limit.backlog.queued = newByteLimiter(cfg.Rate), map[peer.ID]int{}
	var err error
	if s.pubsub, err = start(pubsub.WithDefaultValidator(s.validate, pubsub.WithValidatorInline(true)), pubsub.WithRawTracer(&s.limit.backlog)); err != nil {
		return nil, err
	}
	identified, err := h.EventBus().Subscribe(new(event.EvtPeerIdentificationCompleted))
	if err != nil {
		return nil, fmt.Errorf("watch the host's peers: %w", err)
	}
	s.tasks.Go(func(ctx context.Context) { s.watchPeers(ctx, identified) })
	s.tasks.Go(s.run)
	h.SetStreamHandler(protocolID, streams.Hello(&streams.Gate{Tasks: s.tasks, Timeout: streamTimeout, PerPeer: 2}, maxLeasesSize, s.takeLeases))
	return s, nil
}

// handle returns a topic without registering it. Gossipsub gives out one handle for
// a name, and a name that a peer chose must not make the application's Join fail.
func (s *Service) handle(topic string) (handle *pubsub.Topic, err error) {
	_, err = s.pubsub.Join(topic, func(t *pubsub.Topic) error {
		handle = t
		return errors.ErrUnsupported // which ends Join before it registers t
	})
	if handle == nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalidTopic, err)
	}
	return handle, nil
}

// validate sees the messages of every topic, and holds back only what is relayed.
func (s *Service) validate(_ context.Context, from peer.ID, m *pubsub.Message) pubsub.ValidationResult {
	if from == s.host.ID() || strings.HasPrefix(m.GetTopic(), reservedPrefix) {
		return pubsub.ValidationAccept
	}
	s.mu.Lock()
	_, leased := s.leases.topics[m.GetTopic()]
	s.mu.Unlock()
	if leased && !s.limit.allows(m.GetTopic(), len(m.Data)) {
		return pubsub.ValidationIgnore
	}
	return pubsub.ValidationAccept
}

// use has the network relay topic, and returns since when this node has known of it.
func (s *Service) use(topic string) (handle *pubsub.Topic, since time.Time, err error) {
	if s.tasks.Cancelled() {
		return nil, since, ErrClosed
	}
	if err := checkTopic(topic); err != nil {
		return nil, since, err
	}
	if handle, err = s.handle(topic); err != nil {
		return nil, since, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	news, err := s.leases.use(topic, time.Now())
	if news {
		wait.Signal(s.wake)
	}
	return handle, s.leases.topics[topic].since, err
}

// Publish sends each payload to the topic's subscribers, this node's among them, and
// returns how many neighbours are on the topic. That is no receipt. If one payload
// is too large, none is sent.
//
// It waits for a new topic's mesh to form, and keeps to a rate.
func (s *Service) Publish(ctx context.Context, topic string, payloads ...[]byte) (peers int, err error) {
	for _, payload := range payloads {
		if len(payload) > MaxSize {
			return 0, fmt.Errorf("%w: it has %d bytes and the limit is %d, so split it", ErrTooLarge, len(payload), MaxSize)
		}
	}
	if len(payloads) == 0 {
		return len(s.pubsub.ListPeers(topic)), checkTopic(topic)
	}
	handle, since, err := s.use(topic)
	if err != nil {
		return 0, err
	}
	if !wait.Sleep(ctx, time.Until(since.Add(settleTime))) {
		return 0, ctx.Err()
	}
	for _, payload := range payloads {
		now := time.Now()
		if !wait.Sleep(ctx, max(s.sendMessages.ReserveN(now, 1).DelayFrom(now), s.sendBytes.ReserveN(now, len(payload)).DelayFrom(now))) {
			return 0, ctx.Err()
		}
		if s.tasks.Cancelled() {
			return 0, ErrClosed
		}
		if err := handle.Publish(ctx, bytes.Clone(payload)); err != nil {
			return 0, err
		}
		s.published.Add(1)
	}
	return len(handle.ListPeers()), nil
}

// Stats describes a Service. The counts are since its start.
type Stats struct {
	// Topics are those that any member uses.
	Topics, Subscriptions int
	Published, Received   uint64
	// Missed messages found a subscription full, and NotRelayed ones a limit.
	Missed, NotRelayed uint64
}

// Stats returns the current counts.
func (s *Service) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Stats{len(s.leases.topics), len(s.subscriptions), s.published.Load(), s.received.Load(), s.missed.Load(), s.limit.dropped.Load()}
}

// Close ends every subscription, and returns once the service's goroutines have ended.
func (s *Service) Close() error {
	s.host.RemoveStreamHandler(protocolID)
	s.tasks.Stop()
	return nil
}
