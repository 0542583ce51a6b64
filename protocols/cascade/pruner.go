package cascade

import (
	"context"
	"math"
	"time"

	"github.com/foggara/foggara/internal/wait"
)

// saveInterval is how long slots that have advanced may go unsaved. A stale
// slot only holds more than it must.
const saveInterval = 5 * time.Second

// pruner frees a log's oldest records, as far as its slots allow.
type pruner struct {
	log       *replica
	snapshots *snapshotStore
	lock      lock // for moving the base; taken before the replica's locks
}

// Prune removes the records up to and including an LSN, and frees their space.
// It removes whole batches only, and stops where a slot holds.
func (l *Log) Prune(ctx context.Context, to uint64) (result PruneResult, err error) {
	err = l.pruner.lock.do(ctx, func() (err error) {
		if h := l.view(); h.fork != nil {
			return h.errDiverged()
		}
		if err = l.pruner.reviewSlots(); err == nil {
			result, err = l.pruner.prune(to)
		}
		return err
	})
	return result, err
}

// prune works on a full disk too.
func (p *pruner) prune(to uint64) (result PruneResult, err error) {
	err = p.log.stores.Reserve.Spare(func() (err error) {
		result, err = p.tryPrune(to)
		return err
	})
	return result, err
}

func (p *pruner) tryPrune(to uint64) (result PruneResult, err error) {
	var limit uint64
	if p.log.withSlots(func(s *slots, _ history) { limit, result.HeldBy = s.prunable(to) }); result.HeldBy != "" {
		result.HeldAt = limit
	}
	base, err := p.log.store.SealUpTo(limit)
	if err != nil {
		return PruneResult{}, p.log.storeError(err)
	}
	if lastOf(base) > lastOf(p.log.view().base) {
		if held, err := p.log.moveBase(base); err != nil {
			return PruneResult{}, err
		} else if held {
			return p.tryPrune(to)
		}
	}
	result.First = lastOf(p.log.view().base) + 1
	if result.Bytes, err = p.log.store.Prune(result.First - 1); err != nil {
		return PruneResult{}, p.log.storeError(err)
	}
	return result, nil
}

// reviewSlots applies the lag cap and the expiry.
func (p *pruner) reviewSlots() error {
	var idle bool
	if p.log.withSlots(func(s *slots, _ history) { idle = len(s.followers) == 0 }); idle {
		return nil
	}
	floor, err := p.log.store.Boundary(p.log.node.LagCap)
	if err != nil {
		return p.log.storeError(err)
	}
	p.log.withSlots(func(s *slots, _ history) {
		if s.review(floor, time.Now()) {
			wait.Signal(p.log.saveDue)
		}
	})
	return nil
}

// retain applies the size limit, and the limits on memory, slots and snapshots.
func (p *pruner) retain() error {
	h := p.log.view()
	if h.fork != nil && h.fork.damaged {
		return nil
	}
	p.snapshots.tidy(math.MaxUint64)
	p.log.store.Tidy()
	if err := p.reviewSlots(); err != nil || h.cfg.RetainBytes == 0 || h.fork != nil {
		return err
	}
	to, err := p.log.store.Boundary(h.cfg.RetainBytes)
	if to = min(to, p.snapshots.floor()); err != nil || to == 0 {
		return p.log.storeError(err)
	}
	_, err = p.prune(to)
	return err
}
