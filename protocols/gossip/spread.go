package gossip

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"golang.org/x/time/rate"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/protocols/gossip/internal/pb"
)

const (
	protocolID protocol.ID = "/foggara/gossip/1"

	maxLeasesSize = 128 << 10
	streamTimeout = 10 * time.Second

	// A round renews, expires and passes on leases. News starts one at once, within a rate.
	roundInterval         = 10 * time.Second
	roundRate, roundBurst = 1, 16
)

// neighbour is kept by connection, since a peer with a new one may have restarted.
type neighbour struct {
	told uint64
	busy bool
}

func (s *Service) takeLeases(_ context.Context, stream *streams.Stream, message *pb.Leases) error {
	if len(message.Leases) > maxTopics {
		return fmt.Errorf("%d leases, and the limit is %d", len(message.Leases), maxTopics)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range message.Leases {
		if checkTopic(l.Topic) == nil && s.leases.hear(stream.Conn().RemotePeer(), l.Topic, time.Duration(l.Seconds)*time.Second, time.Now()) {
			wait.Signal(s.wake)
		}
	}
	return nil
}

// watchPeers is apart from run, since an event that is not taken holds up the host.
func (s *Service) watchPeers(ctx context.Context, identified event.Subscription) {
	defer func() { _ = identified.Close() }()
	for {
		select {
		case <-identified.Out():
			wait.Signal(s.wake)
		case <-ctx.Done():
			return
		}
	}
}

// run does the rounds. Without a topic it has no timer, and sends nothing.
func (s *Service) run(ctx context.Context) {
	relays, pace := map[string]pubsub.RelayCancelFunc{}, rate.NewLimiter(roundRate, roundBurst)
	defer s.relay(relays, nil)
	for {
		var due <-chan time.Time
		topics := s.renew()
		if len(topics) > 0 {
			if pace.Wait(ctx) != nil {
				return
			}
			due = time.After(roundInterval)
			s.limit.exempt(s.pubsub.GetTopics())
		}
		s.relay(relays, topics)
		s.tellAll()
		select {
		case <-s.wake:
		case <-due:
		case <-ctx.Done():
			return
		}
	}
}

// renew returns the topics that have a lease.
func (s *Service) renew() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for sub := range s.subscriptions {
		_, _ = s.leases.use(sub.topic, now) // it has had a lease since Subscribe
	}
	return s.leases.expire(now)
}

// relay brings relays in line with topics.
func (s *Service) relay(relays map[string]pubsub.RelayCancelFunc, topics []string) {
	for topic, stop := range relays {
		if !slices.Contains(topics, topic) {
			stop()
			delete(relays, topic)
		}
	}
	for _, topic := range topics {
		if s.cfg.NoRelay || relays[topic] != nil {
			continue
		}
		handle, err := s.handle(topic)
		if err != nil {
			continue // the application's subscription filter has refused it
		}
		if stop, err := handle.Relay(); err == nil {
			relays[topic] = stop
		}
	}
}

// tellAll starts at most one stream to each neighbour that has news waiting.
func (s *Service) tellAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.neighbours, func(c network.Conn, _ *neighbour) bool { return c.IsClosed() || len(s.leases.topics) == 0 })
	if len(s.leases.topics) == 0 {
		return
	}
	for _, id := range s.host.Network().Peers() {
		conn := dial.Direct(s.host, id)
		if speaks, _ := s.host.Peerstore().FirstSupportedProtocol(id, protocolID); conn == nil || speaks == "" {
			continue
		}
		n := s.neighbours[conn]
		if n == nil {
			n = new(neighbour)
			s.neighbours[conn] = n
		}
		if n.busy || n.told == s.leases.version {
			continue
		}
		message, version := new(pb.Leases), s.leases.version
		for topic, left := range s.leases.news(id, n.told, time.Now()) {
			message.Leases = append(message.Leases, &pb.Lease{Topic: topic, Seconds: uint32(left / time.Second)})
		}
		if len(message.Leases) == 0 {
			n.told = version
			continue
		}
		n.busy = s.tasks.Go(func(ctx context.Context) { s.told(n, version, tell(ctx, conn, message)) })
	}
}

func tell(ctx context.Context, conn network.Conn, message *pb.Leases) error {
	return streams.Call(ctx, conn, protocolID, streamTimeout, message, func(stream *streams.Stream) error {
		if _, err := stream.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			return err
		}
		return nil
	})
}

// told leaves a failure to the next round.
func (s *Service) told(n *neighbour, version uint64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n.busy = false; err != nil {
		return
	}
	if n.told = version; version < s.leases.version {
		wait.Signal(s.wake)
	}
}
