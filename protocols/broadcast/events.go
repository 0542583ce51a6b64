package broadcast

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/peerstore"
)

// maxEvents is how far a Watcher may fall behind: enough for the largest set to go down and up.
const maxEvents = 4 * peerstore.MaxValidators

// ErrLagged means that a Watcher fell too far behind and missed events.
var ErrLagged = errors.New("the watcher fell behind and missed events: watch again for the current state")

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
type Watcher struct {
	s      *Service
	events []Event
	err    error
}

// Watch returns a Watcher that gets an Up event for each live peering, and then
// every change. Close it when done.
func (s *Service) Watch() *Watcher {
	w := &Watcher{s: s}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.refresh().remotes {
		if p := r.live.Load(); p != nil {
			w.events = append(w.events, p.event(Up))
		}
	}
	s.watchers[w] = struct{}{}
	return w
}

// Next waits for an event. After the last one it returns ErrClosed, or
// ErrLagged if the reader left more than 16,384 unread.
func (w *Watcher) Next(ctx context.Context) (Event, error) {
	s := w.s
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.changed.Until(ctx, &s.mu, func() bool { return len(w.events) > 0 || w.err != nil || s.tasks.Cancelled() }); err != nil {
		return Event{}, err
	}
	if len(w.events) == 0 {
		return Event{}, cmp.Or(w.err, ErrClosed)
	}
	event := w.events[0]
	w.events = w.events[1:]
	return event, nil
}

// Close stops the Watcher and drops its unread events.
func (w *Watcher) Close() {
	w.s.mu.Lock()
	defer w.s.mu.Unlock()
	w.events = nil
	w.stop(ErrClosed)
}

func (w *Watcher) stop(err error) {
	w.err = cmp.Or(w.err, err)
	delete(w.s.watchers, w)
	w.s.changed.Notify()
}

// publish needs mu.
func (s *Service) publish(event Event) {
	for w := range s.watchers {
		if len(w.events) >= maxEvents {
			w.stop(ErrLagged)
		} else {
			w.events = append(w.events, event)
		}
	}
	s.changed.Notify()
}

// WaitReachable waits until n validators of the set, not counting this node,
// have a live peering. With a negative n it waits for all of them.
func (s *Service) WaitReachable(ctx context.Context, n int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	enough := false
	err := s.changed.Until(ctx, &s.mu, func() bool {
		t, live, all := s.refresh(), 0, 0
		for _, entry := range t.view.Entries() {
			if !entry.Leaving && entry.Key != t.self.Key {
				all++
				if t.reachable(entry.Key) {
					live++
				}
			}
		}
		enough = n < 0 && live == all || n >= 0 && live >= n
		return enough || s.tasks.Cancelled()
	})
	if err == nil && !enough {
		return ErrClosed
	}
	return err
}
