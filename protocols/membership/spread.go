package membership

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/foggara/foggara/internal/statement"
	"github.com/foggara/foggara/internal/wait"
)

// News is offered in rounds. The first follows a change at once. The pause
// after one grows with the neighbours that it woke, so a burst of changes takes
// a few offers per neighbour and not one per change.
const (
	pausePerOffer = 20 * time.Millisecond
	minPause      = 20 * time.Millisecond
	maxPause      = 2 * time.Second
)

// Validators dial each other, so one nearly always has another's card from its
// signer. Offering it at once as well would cost a mesh of n validators n*n
// offers per card. Such offers trickle, in random order: the first few spread a
// card as gossip does, and the rest make sure of it.
const (
	trickleGap   = 500 * time.Millisecond
	trickleBurst = 8
)

// spread wakes the neighbours that lack news, until Close.
func (s *Service) spread(ctx context.Context) {
	var (
		cursor uint64
		news   []statement.Statement
		queue  []*neighbour // validators that wait for the trickle
	)
	trickle := rate.NewLimiter(rate.Every(trickleGap), trickleBurst)
	for {
		changed := s.held.Changed()
		news, cursor = s.held.Since(cursor, nil)

		s.mu.Lock()
		s.refreshInterest()
		urgent, lazy := s.audience(news)
		queue = slices.DeleteFunc(append(queue, lazy...), func(n *neighbour) bool { return n.ctx.Err() != nil })
		for ; len(queue) > 0 && trickle.Allow(); queue = slices.Delete(queue, 0, 1) {
			queue[0].queued = false
			urgent = append(urgent, queue[0])
		}
		for _, n := range urgent {
			// News is no reason to cut a backoff short.
			if n.behind = true; n.retry == nil {
				s.wake(n)
			}
		}
		s.mu.Unlock()

		var next <-chan time.Time
		if len(queue) > 0 {
			next = time.After(trickleGap)
		}
		if !wait.Sleep(ctx, min(minPause+time.Duration(len(urgent))*pausePerOffer, maxPause)) {
			return
		}
		select {
		case <-changed:
		case <-next:
		case <-ctx.Done():
			return
		}
	}
}

// audience returns the neighbours to offer news at once, and those that are to
// join the trickle. The caller holds the lock.
func (s *Service) audience(news []statement.Statement) (urgent, lazy []*neighbour) {
	for _, n := range s.neighbours {
		if n.interest == nil {
			continue
		}
		wanted := s.wantedBy(n)
		// These it gets from no signer: a lone binding, this node's card, its own.
		onlyFromHere := func(st statement.Statement) bool {
			return (st.Peer == "" || s.isCardOfPair(st, n.peer)) && wanted(st)
		}
		switch {
		case !slices.ContainsFunc(news, wanted):
		case slices.ContainsFunc(news, onlyFromHere) || !s.store.IsValidator(n.peer):
			urgent = append(urgent, n)
		case !n.queued:
			n.queued = true
			lazy = append(lazy, n)
		}
	}
	rand.Shuffle(len(lazy), func(i, j int) { lazy[i], lazy[j] = lazy[j], lazy[i] })
	return urgent, lazy
}

// wantedBy returns the test for what to offer n. It always gets this node's
// card, and its own: that is how it learns of a twin or of a forgotten card.
func (s *Service) wantedBy(n *neighbour) func(statement.Statement) bool {
	interest := n.interest
	return func(st statement.Statement) bool { return interest.Covers(st.Key) || s.isCardOfPair(st, n.peer) }
}
