package cascade

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/foggara/foggara/protocols/cascade/internal/chain"
	"github.com/foggara/foggara/protocols/cascade/internal/store"
)

// Promote makes this node the writer, in a new term that continues the records
// it holds, and drops a From pin. It returns the new term and the last LSN.
// It needs no other node, so records that have not reached this one are lost.
// On the writer it changes nothing.
//
// A shared log has no terms. There, Promote lets a writer append again after
// [Log.Resync], and is otherwise [ErrShared].
func (l *Log) Promote(ctx context.Context) (Bookmark, error) {
	if err := l.lock(ctx, l.writing); err != nil {
		return Bookmark{}, err
	}
	defer l.writing.release()
	v := l.view()
	switch {
	case !v.cfg.active(l.self):
		return Bookmark{}, fmt.Errorf("log %q: %w and cannot become it: %s is not a listed writer, or is retired: add it to the writers on every node",
			l.name, ErrNotWriter, l.self)
	case v.fork != nil:
		return Bookmark{}, l.errDiverged(v.fork)
	case v.role() == RoleWriter && v.cfg.Shared:
		return Bookmark{}, fmt.Errorf("log %q: %w, so every writer appends and none needs promoting", l.name, ErrShared)
	case v.role() == RoleWriter:
		return Bookmark{Term: v.writeTerm, LSN: v.applied()}, nil
	}
	starts := v.starts
	if !v.cfg.Shared {
		var err error
		if starts, err = l.startTerm(v); err != nil {
			return Bookmark{}, err
		}
	}
	err := l.update(func(d *durable) { d.starts, d.writeTerm, d.cfg.From = starts, starts.Term(), nil })
	if err != nil {
		return Bookmark{}, err
	}
	logger.Infow("promoted", "log", l.name, "term", starts.Term(), "after", v.applied())
	return Bookmark{Term: starts.Term(), LSN: v.applied()}, nil
}

// startTerm signs the start of this node's next term.
func (l *Log) startTerm(v view) (chain.Lineage, error) {
	term, ok := chain.NextTerm(slices.Index(v.cfg.Writers, l.self), v.starts.Term())
	start := &chain.Seal{Kind: chain.KindStart, Term: term, Last: v.applied(), Digest: v.prefix(v.tip).Digest}
	if v.tip != nil {
		start.Parent = v.tip.Term
	}
	starts, fits := chain.Extend(start, v.starts)
	if !ok || !fits {
		return nil, fmt.Errorf("log %q: its history of terms is %w for another: start a new log", l.name, ErrTooLarge)
	}
	return starts, start.Sign(l.genesis, l.self, l.svc.key)
}

// Resync puts a diverged, pruned or damaged log back on the current writer's history.
// It saves the records that it drops, forgets this node's slots, and follows.
// A diverged log drops the batches from the fork on. A pruned or damaged log
// drops all it has, and starts again at the oldest record that it can find. A
// writer becomes a follower, until it is promoted.
//
// In any other state Resync changes nothing. If the disk fails once the records
// are saved, the result comes with the error, and Resync can be called again.
func (l *Log) Resync(ctx context.Context) (ResyncResult, error) {
	if err := l.lock(ctx, l.pruning); err != nil {
		return ResyncResult{}, err
	}
	defer l.pruning.release()
	v := l.view()
	var keep uint64
	if v.fork != nil {
		keep = l.undisputed(ctx, v)
	}
	if err := l.lock(ctx, l.writing); err != nil {
		return ResyncResult{}, err
	}
	defer l.writing.release()
	l.mu.Lock()
	now, pruned, damaged := l.viewLocked(), l.upstream.pruned, l.damaged
	l.mu.Unlock()
	switch {
	case damaged || now.fork != nil && now.fork.damaged:
		result := ResyncResult{Dropped: now.applied() - lastOf(now.base), File: l.path("damaged-" + timestamp())}
		return result, l.cut(now, nil, func() error {
			err := l.store.Replace(result.File)
			if err != nil { // the records may still be there
				l.mu.Lock()
				defer l.mu.Unlock()
				l.setTipLocked(now.tip)
			}
			return err
		})
	case now.fork == nil && !pruned:
		return ResyncResult{Applied: now.applied()}, nil
	case now.fork != v.fork:
		keep = now.fork.valid // another term began meanwhile
	}
	tip, err := l.lastUndisputed(now, keep)
	if err != nil {
		return ResyncResult{}, err
	}
	result, err := l.saveTail(ctx, now, max(lastOf(tip), lastOf(now.base)))
	if err != nil {
		return ResyncResult{}, err
	}
	result.Applied = lastOf(tip)
	if err := l.cut(now, tip, func() error { return l.store.Truncate(lastOf(tip)) }); err != nil {
		return result, err
	}
	logger.Infow("resynced", "log", l.name, "kept", result.Applied, "dropped", result.Dropped, "file", result.File)
	return result, nil
}

// undisputed returns the LSN up to which a diverged log is right. A fork
// within a term is searched for; if that fails, the whole term is in dispute.
func (l *Log) undisputed(ctx context.Context, v view) uint64 {
	if v.fork.witness == "" {
		return v.fork.valid
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	defer context.AfterFunc(l.svc.ctx, cancel)()
	at, err := l.locateFork(ctx, v, v.fork.witness)
	if err != nil {
		logger.Warnw("cannot locate the fork", "log", l.name, "err", oneLine(err.Error()))
		return v.fork.valid
	}
	return at.shared
}

// lastUndisputed returns the last seal up to keep that the latest history
// admits, or nil if the log must start again.
func (l *Log) lastUndisputed(v view, keep uint64) (*chain.Seal, error) {
	for keep > 0 && keep >= lastOf(v.base) {
		tip, err := l.store.SealUpTo(keep)
		if err != nil {
			return nil, l.storeError(err)
		}
		if lastOf(tip) <= lastOf(v.base) {
			tip = v.base
		}
		if tip == nil || v.starts.Admits(tip) {
			return tip, nil
		}
		after, _, _ := v.starts.Span(tip.Term)
		keep = min(after, tip.Last-1)
	}
	return nil, nil
}

func timestamp() string { return time.Now().UTC().Format("20060102T150405.000Z") }

// savedRecord is one line of a resync's file.
type savedRecord struct {
	LSN     uint64 `json:"lsn"`
	Term    uint64 `json:"term"`
	Payload []byte `json:"payload"`
	Proof   []byte `json:"proof,omitempty"`
}

// saveTail saves the records above an LSN.
func (l *Log) saveTail(ctx context.Context, v view, after uint64) (ResyncResult, error) {
	result := ResyncResult{Dropped: v.applied() - after}
	var readErr error
	each := func(save func(chain.Record) error) error {
		for at := after; at < v.applied(); {
			var batches []chain.Batch
			if readErr = ctx.Err(); readErr == nil {
				batches, readErr = l.batches(v, at, readAhead)
			}
			if readErr != nil {
				return readErr
			}
			for _, b := range batches {
				for r := range b.Records(at) {
					if err := save(r); err != nil {
						return err
					}
				}
				at = b.Seal.Last
			}
		}
		return nil
	}
	if result.Dropped == 0 || l.svc.cfg.Dir == "" {
		err := each(func(r chain.Record) error {
			result.Records = append(result.Records, Record{r.LSN, r.Term, slices.Clone(r.Payload), slices.Clone(r.Proof)})
			return nil
		})
		return result, err
	}
	// The digest names the records, so a file is only ever replaced by its equal.
	result.File = l.path(fmt.Sprintf("resync-%s-%d-%x.jsonl", timestamp(), after+1, v.tip.Digest[:4]))
	err := store.WriteFile(l.svc.cfg.fs, result.File, func(w io.Writer) error {
		lines := json.NewEncoder(w)
		return each(func(r chain.Record) error { return lines.Encode(savedRecord(r)) })
	})
	if readErr != nil {
		return result, readErr
	}
	return result, l.storeError(err)
}

// cut drops the records above tip and every slot. A crash or a failure on the
// way leaves a log that needs another resync, and never one with a hole.
func (l *Log) cut(v view, tip *chain.Seal, drop func() error) error {
	shortened := tip
	if tip == nil {
		shortened = v.base
	}
	l.mu.Lock()
	for id := range l.followers {
		l.removeLocked(id)
	}
	l.resyncs++
	l.relay, l.lagFloor = NewRelay(l.self), 0
	l.setTipLocked(shortened)
	l.mu.Unlock()
	if err := drop(); err != nil {
		return l.storeError(err)
	}
	l.enforce(func(d *durable) {
		if d.fork, d.writeTerm = nil, 0; tip == nil {
			for id := range l.followers {
				l.removeLocked(id)
			}
			l.resyncs++
			d.base, l.tip, l.relay = nil, nil, NewRelay(l.self)
		}
		clear(l.heard)
		clear(l.conflicts)
		l.upstream.pruned, l.fault, l.damaged = false, "", false
		l.restartFollowingLocked()
	})
	return l.saveIfStale()
}
