package membership

import (
	"context"
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/wait"
)

// Event says that a peer became a member, or stopped being one.
type Event struct {
	Peer peer.ID
	Up   bool
}

// Watch sends an Up for each member, and then every change, until ctx ends or
// the Service closes. For one peer, Up and Down alternate. A slow reader delays
// nobody: it misses only a peer that came and went while it was not reading.
func (s *Service) Watch(ctx context.Context) <-chan Event {
	events := make(chan Event)
	if !s.tasks.Go(func(service context.Context) {
		defer close(events)
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(service, cancel)()
		s.watch(ctx, events)
	}) {
		close(events)
	}
	return events
}

func (s *Service) watch(ctx context.Context, events chan<- Event) {
	var told map[peer.ID]uint64
	for {
		s.mu.Lock()
		now, changed := maps.Clone(s.roster.arrivals), s.roster.changed.Next()
		s.mu.Unlock()
		for _, event := range slices.Concat(missing(told, now, false), missing(now, told, true)) {
			select {
			case events <- event:
			case <-ctx.Done():
				return
			}
		}
		select {
		case <-changed:
			told = now
		case <-ctx.Done():
			return
		}
	}
}

// missing returns an event for each arrival of these that other lacks.
func missing(these, other map[peer.ID]uint64, up bool) (events []Event) {
	for id, arrival := range these {
		if other[id] != arrival {
			events = append(events, Event{id, up})
		}
	}
	return events
}

// roster numbers the arrivals of members, so that a watcher can tell one that
// has come back from one that stayed. The Service's lock guards it.
type roster struct {
	arrivals map[peer.ID]uint64
	count    uint64
	changed  wait.Change
}

// add does nothing for a peer that is a member by another connection.
func (r *roster) add(id peer.ID) {
	if r.arrivals == nil {
		r.arrivals = map[peer.ID]uint64{}
	}
	if r.arrivals[id] == 0 {
		r.count++
		r.arrivals[id] = r.count
		r.changed.Notify()
	}
}

func (r *roster) remove(id peer.ID) {
	delete(r.arrivals, id)
	r.changed.Notify()
}
