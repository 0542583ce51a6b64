package cascade

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// DefaultCatchUp is how long [Log.Promote] may spend on taking a longer history.
const DefaultCatchUp = 30 * time.Second

// Promotion is the outcome of [Log.PromoteWithin].
type Promotion struct {
	// Start is the new term, and the last LSN before it.
	Start Bookmark
	// Answered is how many other nodes that have the log answered.
	Answered int
	// Taken is the number of records that arrived first, and From the node that
	// had the most, or empty.
	Taken uint64
	From  peer.ID
	// Head is the highest sealed LSN that was heard of. The records between Start
	// and Head could not be fetched in time, and have left the history.
	Head uint64
}

// Promote is [Log.PromoteWithin] with a limit of [DefaultCatchUp], or of half the time that
// ctx has left. It returns the new term and the last LSN.
func (l *Log) Promote(ctx context.Context) (Bookmark, error) {
	limit := DefaultCatchUp
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/2)
	}
	p, err := l.PromoteWithin(ctx, limit)
	return p.Start, err
}

// PromoteWithin makes this node the writer, in a new term that continues the
// records it holds, and drops a From pin. First, for at most limit, it takes any
// longer history that a node in reach has. It needs no other node, so records
// that only unreachable ones hold are lost. On the writer it changes nothing.
//
// A shared log has no terms. There, it lets a writer append again after
// [Log.Resync], and is otherwise [ErrShared].
func (l *Log) PromoteWithin(ctx context.Context, limit time.Duration) (p Promotion, err error) {
	before := l.view()
	if limit > 0 && before.follows() && before.cfg.active(before.self) {
		limited, cancel := l.within(ctx, limit)
		defer cancel()
		// Once it is the writer it follows nobody, and after a failure whom it chooses.
		defer l.place.insist("")
		p.Answered, p.From = l.catchUp(limited)
	}
	err = l.write(ctx, func(h history) (err error) {
		starts := h.starts
		p.Start, p.Head = Bookmark{Term: h.writeTerm, LSN: h.applied()}, l.auditor.head(h)
		switch {
		case !h.cfg.active(h.self):
			return fmt.Errorf("log %q: %w and cannot become it: %s is not a listed writer, or is retired: add it to the writers on every node",
				l.name, ErrNotWriter, h.self)
		case h.fork != nil:
			return h.errDiverged()
		case h.role() == RoleWriter && h.cfg.Shared:
			return fmt.Errorf("log %q: %w, so every writer appends and none needs promoting", l.name, ErrShared)
		case h.role() == RoleWriter:
			return nil
		case !h.cfg.Shared:
			if starts, err = h.nextTerm(); err == nil {
				err = starts[len(starts)-1].Sign(h.genesis, h.self, l.svc.key)
			}
		}
		if err == nil {
			err = l.update(func(h *history) { h.starts, h.writeTerm, h.cfg.From = starts, starts.Term(), nil })
		}
		if err == nil {
			p.Start.Term, p.Taken = starts.Term(), h.applied()-min(before.applied(), h.applied())
			logger.Infow("promoted", "log", l.name, "term", p.Start.Term, "after", p.Start.LSN, "taken", p.Taken, "head", p.Head)
		}
		return err
	})
	if err != nil {
		return Promotion{}, err
	}
	return p, nil
}

// catchUp follows each node that has more records, the one with the most first,
// for as long as it delivers. It returns how many answered, and the last that delivered.
func (l *Log) catchUp(ctx context.Context) (answered int, from peer.ID) {
	var offers []*reply
	patience := l.node.Timeout / 2
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline)/2)
	}
	l.follower.client.askAll(ctx, patience, func(r *reply) bool {
		if answered++; r.tip != nil && l.view().admits(r.tip) {
			offers = append(offers, r)
		}
		return true
	})
	slices.SortStableFunc(offers, func(a, b *reply) int { return cmp.Compare(b.tip.Last, a.tip.Last) })
	for _, offer := range offers {
		h, changed := l.watch()
		if h.applied() < offer.tip.Last {
			l.place.insist(offer.from)
		}
		// Any node can show a seal, so one that brings no record soon is passed over.
		for began := h.applied(); h.applied() < offer.tip.Last && h.follows(); {
			step, cancel := context.WithTimeout(ctx, l.node.Timeout)
			var err error
			for at := h.applied(); err == nil && h.applied() == at && h.follows(); h, changed = l.watch() {
				err = l.await(step, changed)
			}
			if cancel(); h.applied() > began {
				from = offer.from
			}
			if err != nil {
				break
			}
		}
	}
	return answered, from
}
