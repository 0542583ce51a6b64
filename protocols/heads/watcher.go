package heads

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Watcher follows a topic's heads. It queues no announcements: one that falls
// behind skips to each origin's latest, and costs nobody else anything.
type Watcher struct {
	topic  *Topic
	closed atomic.Bool

	// The watcher reads in rounds, so that busy origins cannot starve others.
	// The topic's lock guards these.
	cursor uint64             // the last change that this round covers
	round  []peer.ID          // origins left in this round
	ahead  map[peer.ID]uint64 // changes past cursor that were returned already
}

// Watch returns a watcher that yields each origin's current announcement, this
// node's too, and then each change.
func (t *Topic) Watch() *Watcher {
	return &Watcher{topic: t, ahead: map[peer.ID]uint64{}}
}

// Next waits for an announcement that this watcher has not returned yet. It
// returns [ErrClosed] once the watcher is closed or the topic is left.
func (w *Watcher) Next(ctx context.Context) (Announcement, error) {
	var e *entry
	err := w.topic.await(ctx, func() bool {
		if w.closed.Load() || w.topic.tasks.Cancelled() {
			return true
		}
		e = w.take(&w.topic.core.held)
		return e != nil
	})
	if e == nil {
		return Announcement{}, cmp.Or(err, ErrClosed)
	}
	return e.clone(), nil
}

// Close ends the watcher and any Next that is waiting.
func (w *Watcher) Close() {
	w.closed.Store(true)
	w.topic.wakeWaiters()
}

func (w *Watcher) take(held *table) *entry {
	for len(w.round) > 0 || w.cursor < held.changes {
		if len(w.round) == 0 {
			for _, e := range held.since(w.cursor) {
				if w.ahead[e.Origin] != e.change {
					w.round = append(w.round, e.Origin)
				}
			}
			w.cursor = held.changes
			clear(w.ahead)
			continue
		}
		e := held.get(w.round[0])
		w.round = w.round[1:]
		if e != nil {
			if e.change > w.cursor {
				w.ahead[e.Origin] = e.change
			}
			return e
		}
	}
	return nil
}
