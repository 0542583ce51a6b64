package cascade

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"

	"github.com/foggara/foggara/protocols/cascade/internal/chain"
	"github.com/foggara/foggara/protocols/cascade/internal/store"
)

// readAhead is how many bytes of batches one visit to the store takes.
const readAhead = 256 << 10

// Read yields the records from start to the log's end at the time the loop
// begins. A start of 0 is the oldest record held. The caller may keep and
// change the records.
//
// An error ends the sequence. It is [ErrPruned] if a record is no longer held,
// since a reader holds no slot. A diverged log yields the records that are not
// in dispute, and then [ErrDiverged].
func (l *Log) Read(ctx context.Context, start uint64) iter.Seq2[Record, error] {
	return l.records(ctx, start, false)
}

// Tail is [Log.Read] without an end: it waits for more records until ctx ends.
func (l *Log) Tail(ctx context.Context, start uint64) iter.Seq2[Record, error] {
	return l.records(ctx, start, true)
}

// Get returns one record, which the caller may keep. It does not wait: a record
// that has not arrived is [ErrNotFound]. Other errors are those of [Log.Read].
func (l *Log) Get(ctx context.Context, lsn uint64) (Record, error) {
	if lsn == 0 {
		return Record{}, fmt.Errorf("%w: log %q: the first LSN is 1", ErrInvalid, l.name)
	}
	v := l.view()
	switch {
	case ctx.Err() != nil:
		return Record{}, ctx.Err()
	case l.svc.ctx.Err() != nil:
		return Record{}, ErrClosed
	case v.fork != nil && lsn > v.fork.valid:
		return Record{}, l.errDiverged(v.fork)
	case lsn > v.applied():
		return Record{}, fmt.Errorf("log %q: record %d was %w: this node ends at %d", l.name, lsn, ErrNotFound, v.applied())
	}
	batches, err := l.batches(v, lsn-1, 1)
	if err != nil {
		return Record{}, err
	}
	for r := range batches[0].Records(lsn - 1) {
		return Record{r.LSN, r.Term, bytes.Clone(r.Payload), bytes.Clone(r.Proof)}, nil
	}
	return Record{}, l.storeError(fmt.Errorf("%w: record %d is missing from its batch", store.ErrDamaged, lsn))
}

func (l *Log) records(ctx context.Context, start uint64, tail bool) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		if err := l.scan(ctx, start, tail, func(r Record) bool { return yield(r, nil) }); err != nil {
			yield(Record{}, err)
		}
	}
}

func (l *Log) scan(ctx context.Context, next uint64, tail bool, yield func(Record) bool) error {
	first := l.view()
	end := first.applied()
	if tail {
		end = math.MaxUint64
	}
	for {
		v, changed := l.watch()
		from := next
		if next == 0 {
			from = lastOf(v.base) + 1
		}
		limit := min(end, v.applied())
		if v.fork != nil {
			limit = min(limit, v.fork.valid)
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case l.svc.ctx.Err() != nil:
			return ErrClosed
		case v.resyncs != first.resyncs:
			return l.errResynced()
		case from > limit && v.fork != nil:
			return l.errDiverged(v.fork)
		case from > end:
			return nil
		case from > limit:
			if err := l.await(ctx, changed); err != nil {
				return err
			}
			continue
		}
		batches, err := l.batches(v, from-1, readAhead)
		if next == 0 && errors.Is(err, ErrPruned) {
			continue // the oldest record has just moved on
		} else if err != nil {
			return err
		}
		for _, b := range batches {
			b.Raw = bytes.Clone(b.Raw) // the original is also what followers are sent
			for r := range b.Records(from - 1) {
				if r.LSN > limit {
					break
				}
				if !yield(Record(r)) {
					return nil
				}
				from = r.LSN + 1
			}
		}
		next = from
	}
}

func (l *Log) errResynced() error {
	return fmt.Errorf("log %q: %w and was resynced during the read: read it again", l.name, ErrDiverged)
}

// batches returns at least one of v's batches, starting with the one that
// holds the record above after, which v must have applied.
func (l *Log) batches(v view, after uint64, limit int) ([]chain.Batch, error) {
	return l.batchesFrom(l.store.Read, v, after, limit)
}

func (l *Log) batchesFrom(read func(uint64, int) ([]chain.Batch, error), v view, after uint64, limit int) ([]chain.Batch, error) {
	batches, err := read(after, limit)
	// Pruning and a resync show themselves before they touch the store.
	switch now := l.view(); {
	case now.resyncs != v.resyncs:
		return nil, l.errResynced()
	case after < lastOf(now.base):
		return nil, fmt.Errorf("log %q: %w: the oldest one held is %d, and %d is needed", l.name, ErrPruned, now.base.Last+1, after+1)
	case err != nil:
		return nil, l.storeError(err)
	}
	for i, b := range batches {
		if b.Seal.First > after+1 || b.Seal.Last > v.applied() {
			batches = batches[:i]
			break
		}
		after = b.Seal.Last
	}
	if len(batches) == 0 {
		return nil, l.storeError(fmt.Errorf("%w: record %d is missing", store.ErrDamaged, after+1))
	}
	return batches, nil
}

// digestAt returns this node's digest at an LSN that v has applied.
func (l *Log) digestAt(v view, lsn uint64) (chain.Digest, error) {
	switch lsn {
	case 0:
		return l.genesis, nil
	case v.applied():
		return v.tip.Digest, nil
	case lastOf(v.base):
		return v.base.Digest, nil
	}
	batches, err := l.batches(v, lsn-1, 1)
	if err != nil {
		return chain.Digest{}, err
	}
	return batches[0].DigestAt(lsn), nil
}

// Wait returns once the bookmark's record is synced on this node, so that a
// read sees it, unless it has been pruned since. It is [ErrReplaced] as soon as
// this node knows that another term took that LSN.
func (l *Log) Wait(ctx context.Context, b Bookmark) error {
	for {
		v, changed := l.watch()
		if reached, err := l.reached(v, b); reached || err != nil {
			return err
		}
		if err := l.await(ctx, changed); err != nil {
			return err
		}
	}
}

func (l *Log) reached(v view, b Bookmark) (bool, error) {
	known := b.Term <= v.starts.Term()
	// The position of a term start, which Promote returns, also counts as that term's.
	atStart := slices.ContainsFunc(v.starts, func(s *chain.Seal) bool { return b == Bookmark{s.Term, s.Last} })
	switch term := v.starts.TermAt(b.LSN); {
	case b.LSN == 0:
		return true, nil
	case known && term != b.Term && !atStart:
		return false, fmt.Errorf("log %q: bookmark %s: %w: LSN %d belongs to term %d, so a promotion replaced it: append it again",
			l.name, b, ErrReplaced, b.LSN, term)
	case v.fork != nil && (!known || b.LSN > v.fork.valid):
		return false, l.errDiverged(v.fork)
	}
	return known && b.LSN <= v.applied(), nil
}

// Verify checks every record held against its digest and its seal, and returns
// how many it checked. It reports damage as [ErrDamaged].
func (l *Log) Verify(ctx context.Context) (uint64, error) {
	v := l.view()
	if v.fork != nil && v.fork.damaged {
		return 0, l.errDamaged(v.fork.reason)
	}
	var count uint64
	for at := v.prefix(v.base); at.Seq < v.applied(); {
		if err := ctx.Err(); err != nil {
			return count, err
		}
		batches, err := l.batchesFrom(l.store.ReadDisk, v, at.Seq, readAhead)
		if errors.Is(err, ErrPruned) {
			at = v.prefix(l.view().base)
			continue
		} else if err != nil {
			return count, err
		}
		for _, b := range batches {
			err := errors.Join(b.Seal.Verify(l.genesis), b.Check())
			if err == nil && b.DigestAt(at.Seq) != at.Digest {
				err = errors.New("it does not continue the one before")
			}
			if err != nil {
				return count, l.storeError(fmt.Errorf("%w: the batch that ends at %d: %w", store.ErrDamaged, b.Seal.Last, err))
			}
			count += b.Seal.Last - at.Seq
			at = v.prefix(b.Seal)
		}
	}
	return count, nil
}
