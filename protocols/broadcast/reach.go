package broadcast

import (
	"context"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast/internal/tally"
)

// ReachableValidatorCount counts the distinct targets with a live peering.
func (s *Service) ReachableValidatorCount(targets []peerstore.Key) int {
	return tally.Reachable(targets, s.current().reachable)
}

// IsValidatorReachable reports whether target has a live peering.
func (s *Service) IsValidatorReachable(target peerstore.Key) bool {
	return s.current().reachable(target)
}

// Weight is how much of the validator set this node can reach. A validator
// without a weight counts as 1.
type Weight struct {
	// Reachable is the weight of the validators with a live peering, and this
	// node's own if it speaks for one of the set.
	Reachable uint64
	Total     uint64
}

// Share returns the reachable part, from 0 to 1.
func (w Weight) Share() float64 { return float64(w.Reachable) / float64(max(w.Total, 1)) }

// Quorum reports whether more than two thirds are reachable.
func (w Weight) Quorum() bool { return w.Reachable > w.Total*2/3 }

// Weight returns how much of the set is reachable now.
func (s *Service) Weight() Weight { return s.current().weight() }

func (t *table) weight() (w Weight) {
	for _, entry := range t.view.Entries() {
		w.Total += entry.EffectiveWeight()
		if t.reachable(entry.Key) || entry.Key == t.self.Key && t.self.Err == nil {
			w.Reachable += entry.EffectiveWeight()
		}
	}
	return w
}

// WaitQuorum waits until more than two thirds of the set's weight are reachable.
func (s *Service) WaitQuorum(ctx context.Context) error {
	return s.waitFor(ctx, func(t *table) bool { return t.weight().Quorum() })
}

// WaitReachable waits until n validators of the set, not counting this node,
// have a live peering. If n is negative, or the size of the set with this node,
// it waits for all of them.
func (s *Service) WaitReachable(ctx context.Context, n int) error {
	return s.waitFor(ctx, func(t *table) bool {
		size, others, live := 0, 0, 0
		for _, entry := range t.view.Entries() {
			if entry.Leaving {
				continue
			}
			if size++; entry.Key != t.self.Key {
				others++
			}
			if t.reachable(entry.Key) {
				live++
			}
		}
		if n < 0 || n == size {
			return live == others
		}
		return live >= n
	})
}

func (s *Service) waitFor(ctx context.Context, enough func(*table) bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	ok := false
	err := s.changed.Until(ctx, &s.mu, func() bool {
		ok = enough(s.refresh())
		return ok || s.tasks.Cancelled()
	})
	if err == nil && !ok {
		return ErrClosed
	}
	return err
}
