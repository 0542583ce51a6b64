package broadcast

import (
	"context"
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast/internal/feed"
)

// ErrLagged means that a Watcher fell too far behind and missed events.
var ErrLagged = feed.ErrLagged

// EventKind is Up or Down.
type EventKind uint8

const (
	// Up means that a peering has begun: messages to the validator are accepted.
	Up EventKind = iota + 1
	// Down means that it has ended. Messages that it brought stay in the inbox.
	Down
)

// String returns "up" or "down".
func (k EventKind) String() string {
	if k < Up || k > Down {
		return fmt.Sprintf("kind(%d)", uint8(k))
	}
	return [...]string{"up", "down"}[k-Up]
}

// Event is the start or the end of a peering. For one validator they alternate.
type Event struct {
	Kind      EventKind
	Validator peerstore.Key
	Peer      peer.ID
	// Peering numbers this node's peerings from 1, in the order of their start.
	Peering uint64
	// Lost, in a Down event, is how many accepted messages to the validator had
	// no receipt. Some or all of them may have arrived.
	Lost int
	// Reason, in a Down event, is for people.
	Reason string
}

// Watcher is one reader's queue of events.
type Watcher feed.Watcher[Event]

// Watch returns a Watcher that gets an Up event for each live peering, and then
// every change. Close it when done.
func (s *Service) Watch() *Watcher {
	s.mu.Lock()
	defer s.mu.Unlock()
	var live []Event
	for _, r := range s.refresh().remotes {
		if p := r.live.Load(); p != nil {
			live = append(live, p.event(Up))
		}
	}
	return (*Watcher)(s.events.Watch(live))
}

// Next waits for an event. After the last one it returns ErrClosed, or
// ErrLagged if the reader left more than 16,384 unread.
func (w *Watcher) Next(ctx context.Context) (Event, error) {
	return (*feed.Watcher[Event])(w).Next(ctx)
}

// Close stops the Watcher and drops its unread events.
func (w *Watcher) Close() { (*feed.Watcher[Event])(w).Close() }

// publish needs mu.
func (s *Service) publish(event Event) {
	s.events.Publish(event)
	s.changed.Notify()
}
