package gossip

import (
	"bytes"
	"context"
	"fmt"
	"sync/atomic"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/wait"
)

const (
	maxSubscriptions = 256
	// What waits for one subscription's reader.
	maxUnread      = 4096
	maxUnreadBytes = 16 << 20
	// pubsubBuffer is gossipsub's own, which is emptied at once.
	pubsubBuffer = 256
)

// Message is one message of a topic.
type Message struct {
	// From signed the message. In an open network that can be anybody.
	From    peer.ID
	Payload []byte
	// Missed counts the messages before this one that were dropped, since the
	// subscription was full.
	Missed uint64
}

// Subscription is the messages of a topic from now on.
type Subscription struct {
	topic  string
	cancel context.CancelFunc
	unread chan Message // closed at the end
	bytes  atomic.Int64
}

// Subscribe starts to receive a topic. Each subscription gets every message, and
// must be closed. Members further away take a second or two to hear of a new topic.
func (s *Service) Subscribe(topic string) (*Subscription, error) {
	ctx, cancel := context.WithCancel(s.tasks.Context())
	sub := &Subscription{topic: topic, cancel: cancel, unread: make(chan Message, maxUnread)}
	inner, err := s.subscribe(sub)
	if err != nil {
		s.forget(sub)
		return nil, err
	}
	wait.Signal(s.wake) // the limit on relaying no longer applies to it
	if !s.tasks.Go(func(context.Context) { s.fill(ctx, sub, inner) }) {
		s.fill(ctx, sub, inner) // which ends at once
		return nil, ErrClosed
	}
	return sub, nil
}

func (s *Service) subscribe(sub *Subscription) (*pubsub.Subscription, error) {
	handle, _, err := s.use(sub.topic)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	s.subscriptions[sub] = struct{}{}
	full := len(s.subscriptions) > maxSubscriptions
	s.mu.Unlock()
	if full {
		return nil, fmt.Errorf("%w: this node has %d, so close one", ErrTooManySubscriptions, maxSubscriptions)
	}
	return handle.Subscribe(pubsub.WithBufferSize(pubsubBuffer))
}

func (s *Service) forget(sub *Subscription) {
	sub.cancel()
	close(sub.unread)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.subscriptions, sub)
}

// fill moves messages to a queue that is bounded in bytes too, and counts its drops.
func (s *Service) fill(ctx context.Context, sub *Subscription, inner *pubsub.Subscription) {
	defer s.forget(sub)
	defer inner.Cancel()
	for missed := uint64(0); ; {
		m, err := inner.Next(ctx)
		if err != nil {
			return
		}
		if size := int64(len(m.Data)); len(sub.unread) < maxUnread && sub.bytes.Load()+size <= maxUnreadBytes {
			sub.bytes.Add(size)
			sub.unread <- Message{m.GetFrom(), m.Data, missed}
			s.received.Add(1)
			missed = 0
		} else {
			s.missed.Add(1)
			missed++
		}
	}
}

// Next waits for a message, which is the caller's to keep. After Close it returns
// what had arrived, and then ErrClosed.
func (sub *Subscription) Next(ctx context.Context) (Message, error) {
	select {
	case m, ok := <-sub.unread:
		if !ok {
			return Message{}, ErrClosed
		}
		sub.bytes.Add(-int64(len(m.Payload)))
		m.Payload = bytes.Clone(m.Payload) // gossipsub may still pass the original on
		return m, nil
	case <-ctx.Done():
		return Message{}, ctx.Err()
	}
}

// Close ends the subscription.
func (sub *Subscription) Close() { sub.cancel() }
