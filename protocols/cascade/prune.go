package cascade

import (
	"context"
	"time"
)

// saveInterval is how long slots that have advanced may go unsaved. A stale
// slot only holds more than it must.
const saveInterval = 5 * time.Second

// Prune removes the records up to and including an LSN, and frees their space.
// It removes whole batches only, and stops where a slot holds.
func (l *Log) Prune(ctx context.Context, to uint64) (PruneResult, error) {
	if err := l.lock(ctx, l.pruning); err != nil {
		return PruneResult{}, err
	}
	defer l.pruning.release()
	if fork := l.view().fork; fork != nil {
		return PruneResult{}, l.errDiverged(fork)
	}
	if err := l.reviewSlots(); err != nil {
		return PruneResult{}, err
	}
	return l.prune(to)
}

// prune needs l.pruning.
func (l *Log) prune(to uint64) (PruneResult, error) {
	var result PruneResult
	l.mu.Lock()
	old, limit := l.base, min(to, l.relay.UpstreamConfirmed())
	for _, id := range l.relay.Downstreams() {
		if slot, _ := l.relay.Slot(id); slot.Confirmed == limit && limit < min(to, l.relay.Applied()) {
			result.HeldBy, result.HeldAt = id, limit
			break
		}
	}
	l.mu.Unlock()
	if limit > lastOf(old) {
		base, err := l.store.SealUpTo(limit)
		if err != nil {
			return PruneResult{}, l.storeError(err)
		}
		// The base moves in memory first, so that no slot registers below it
		// while it is being saved. One may have done so already.
		l.mu.Lock()
		held := lastOf(base) > l.relay.UpstreamConfirmed()
		moves := !held && lastOf(base) > lastOf(old)
		if moves {
			l.base = base
		}
		l.mu.Unlock()
		if held {
			return l.prune(to)
		}
		if moves {
			if err := l.update(nil); err != nil {
				l.mu.Lock()
				l.base = old
				l.mu.Unlock()
				return PruneResult{}, err
			}
			old = base
		}
	}
	freed, err := l.store.Prune(lastOf(old))
	if err != nil {
		return PruneResult{}, l.storeError(err)
	}
	result.First, result.Bytes = lastOf(old)+1, freed
	return result, nil
}

// reviewSlots applies the lag cap and the expiry. It needs l.pruning.
func (l *Log) reviewSlots() error {
	l.mu.Lock()
	idle := len(l.followers) == 0
	l.mu.Unlock()
	if idle {
		return nil
	}
	floor, err := l.store.Boundary(l.svc.cfg.LagCap)
	if err != nil {
		return l.storeError(err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lagFloor = floor
	for id, f := range l.followers {
		if f.session == nil && time.Since(f.absentSince) >= l.svc.cfg.SlotExpiry {
			l.removeLocked(id)
		} else if l.placeLocked(id) {
			l.saveDue.ring()
		}
	}
	return nil
}

// maintain does a log's chores. Its failures show in the status, and the next
// round tries again.
func (l *Log) maintain(ctx context.Context) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	saved := time.Now()
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.saveDue:
		case <-ticker.C:
			l.compareHeard(ctx)
			l.retain(ctx)
			if time.Since(saved) < saveInterval {
				continue
			}
		}
		_ = l.saveIfStale()
		saved = time.Now()
	}
}

func (l *Log) retain(ctx context.Context) {
	if l.lock(ctx, l.pruning) != nil {
		return
	}
	defer l.pruning.release()
	v := l.view()
	if l.reviewSlots() != nil || v.cfg.RetainBytes == 0 || v.fork != nil {
		return
	}
	if to, err := l.store.Boundary(v.cfg.RetainBytes); l.storeError(err) == nil && to > 0 {
		_, _ = l.prune(to)
	}
}
