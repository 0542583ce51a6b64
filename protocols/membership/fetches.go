package membership

import (
	"context"
	"sync"
	"time"

	"github.com/foggara/foggara/internal/statement"
)

const (
	// fetchPatience is how long one neighbour can hold up a statement by offering
	// it and not delivering.
	fetchPatience = 2 * time.Second
	maxPendingIDs = 16 * maxOfferIDs
)

// fetches tracks the statements on their way here, so that one which many
// neighbours offer at the same moment is sent by only one of them.
type fetches struct {
	mu      sync.Mutex
	pending map[statement.ID]chan struct{} // closed when that fetch ends
}

// begin waits until nobody else is fetching what is still missing of ids, or
// patience runs out, and marks those as pending until end is called. It marks
// nothing while it waits, so two fetches never wait for each other.
func (f *fetches) begin(ctx context.Context, ids []statement.ID, missing func([]statement.ID) []statement.ID) (end func()) {
	ctx, cancel := context.WithTimeout(ctx, fetchPatience)
	defer cancel()
	done := make(chan struct{})
	for {
		other := f.mark(ids, done, ctx.Err() != nil)
		if other == nil {
			break
		}
		select {
		case <-other:
		case <-ctx.Done():
		}
		ids = missing(ids)
	}
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		for _, id := range ids {
			if f.pending[id] == done {
				delete(f.pending, id)
			}
		}
		close(done)
	}
}

// mark returns a fetch to wait for, or else marks ids. With force it takes
// them over from a fetch that has stalled.
func (f *fetches) mark(ids []statement.ID, done chan struct{}, force bool) <-chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, id := range ids {
		if other := f.pending[id]; other != nil && !force {
			return other
		}
	}
	for _, id := range ids[:min(len(ids), maxPendingIDs-len(f.pending))] {
		f.pending[id] = done
	}
	return nil
}
