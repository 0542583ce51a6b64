// Package feed hands events to watchers, for the real Service and the mock alike.
package feed

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
)

// MaxEvents is how far a Watcher may fall behind: enough for the largest set to go down and up.
const MaxEvents = 4 * peerstore.MaxValidators

// The errors that package broadcast exports under the same names.
var (
	ErrLagged = errors.New("the watcher fell behind and missed events: watch again for the current state")
	ErrClosed = errors.New("broadcast: closed")
)

// Feed gives each event to every Watcher. The zero value is ready.
type Feed[E any] struct {
	mu       sync.Mutex
	watchers map[*Watcher[E]]struct{}
	changed  wait.Change
	closed   bool
}

// Watcher is one reader's queue of events.
type Watcher[E any] struct {
	feed   *Feed[E]
	events []E
	err    error
}

// Watch returns a Watcher whose queue begins with first.
func (f *Feed[E]) Watch(first []E) *Watcher[E] {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.watchers == nil {
		f.watchers = map[*Watcher[E]]struct{}{}
	}
	w := &Watcher[E]{feed: f, events: first}
	f.watchers[w] = struct{}{}
	return w
}

// Publish never blocks: it drops a Watcher that has fallen too far behind.
func (f *Feed[E]) Publish(event E) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for w := range f.watchers {
		if len(w.events) < MaxEvents {
			w.events = append(w.events, event)
		} else {
			w.err = ErrLagged
			delete(f.watchers, w)
		}
	}
	f.changed.Notify()
}

// Close ends each Watcher after its last event.
func (f *Feed[E]) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	f.changed.Notify()
}

// Next waits for an event.
func (w *Watcher[E]) Next(ctx context.Context) (event E, err error) {
	f := w.feed
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.changed.Until(ctx, &f.mu, func() bool { return len(w.events) > 0 || w.err != nil || f.closed }); err != nil {
		return event, err
	}
	if len(w.events) == 0 {
		return event, cmp.Or(w.err, ErrClosed)
	}
	event, w.events = w.events[0], w.events[1:]
	return event, nil
}

// Close drops the unread events.
func (w *Watcher[E]) Close() {
	w.feed.mu.Lock()
	defer w.feed.mu.Unlock()
	w.events, w.err = nil, cmp.Or(w.err, ErrClosed)
	delete(w.feed.watchers, w)
	w.feed.changed.Notify()
}
