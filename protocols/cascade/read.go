package cascade

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"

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
		return Record{}, errZeroLSN(l.name)
	}
	h := l.view()
	switch {
	case l.ended(ctx) != nil:
		return Record{}, l.ended(ctx)
	case h.fork != nil && lsn > h.fork.valid:
		return Record{}, h.errDiverged()
	case lsn > h.applied():
		return Record{}, fmt.Errorf("log %q: record %d was %w: this node ends at %d", l.name, lsn, ErrNotFound, h.applied())
	}
	batches, err := l.batches(h, lsn-1, 1)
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
		h, changed := l.watch()
		from := next
		if next == 0 {
			from = lastOf(h.base) + 1
		}
		limit := min(end, h.applied())
		if h.fork != nil {
			limit = min(limit, h.fork.valid)
		}
		switch {
		case l.ended(ctx) != nil:
			return l.ended(ctx)
		case h.resyncs != first.resyncs:
			return errResynced(l.name)
		case from > limit && h.fork != nil:
			return h.errDiverged()
		case from > end:
			return nil
		case from > limit:
			if err := l.await(ctx, changed); err != nil {
				return err
			}
			continue
		}
		batches, err := l.batches(h, from-1, readAhead)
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

// Wait returns once the bookmark's record is synced on this node, so that a
// read sees it, unless it has been pruned since. It is [ErrReplaced] as soon as
// this node knows that another term took that LSN.
func (l *Log) Wait(ctx context.Context, b Bookmark) error {
	for {
		h, changed := l.watch()
		if reached, err := h.reached(b); reached || err != nil {
			return err
		}
		if err := l.await(ctx, changed); err != nil {
			return err
		}
	}
}

// Verify checks every record held against its digest and its seal, and returns
// how many it checked. It reports damage as [ErrDamaged].
func (l *Log) Verify(ctx context.Context) (uint64, error) {
	h := l.view()
	if h.fork != nil && h.fork.damaged {
		return 0, h.errDiverged()
	}
	var count uint64
	for at := h.prefix(h.base); at.Seq < h.applied(); {
		if err := ctx.Err(); err != nil {
			return count, err
		}
		batches, err := l.batchesFrom(l.store.ReadDisk, h, at.Seq, readAhead)
		if errors.Is(err, ErrPruned) {
			at = h.prefix(l.view().base)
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
			at = h.prefix(b.Seal)
		}
	}
	return count, nil
}
