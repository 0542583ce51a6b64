package cascade

import (
	"context"
	"errors"
	"fmt"

	"github.com/foggara/foggara/protocols/cascade/internal/chain"
)

// apply checks a feeder's items, and commits the batches among them with one
// sync. Those before a bad item are kept.
func (r *receiving) apply(ctx context.Context, items [][]byte) error {
	l, v := r.Log, r.view()
	if b, ok := v.eager(items); ok {
		return l.commitEager(ctx, v, b)
	}
	var accepted []chain.Batch
	// ahead is the log as it will be with the accepted batches.
	ahead := v
	for i, item := range items {
		if chain.IsStart(item) {
			if err := l.commitReceived(ctx, v, accepted, nil); err != nil {
				return err
			}
			if err := r.applyStarts(ctx, item); err != nil {
				return err
			}
			return r.apply(ctx, items[i+1:])
		}
		b, err := l.accept(ahead, item)
		if err != nil {
			if err := l.commitReceived(ctx, v, accepted, nil); err != nil {
				return err
			}
			if errors.Is(err, errOtherHistory) {
				l.contradict(ctx, l.view(), r.link.from, b.Seal, ahead.applied())
			}
			return fmt.Errorf("%w: %w", errBadData, err)
		}
		accepted, ahead.tip = append(accepted, b), b.Seal
	}
	return l.commitReceived(ctx, v, accepted, nil)
}

func (r *receiving) applyStarts(ctx context.Context, item []byte) error {
	starts, err := parseStarts(item, chain.MaxLineage)
	if err != nil {
		return fmt.Errorf("%w: %w", errBadData, err)
	}
	r.hear(ctx, r.link.from, starts...)
	switch term := chain.Lineage(starts).Term(); {
	case term <= r.term:
		return fmt.Errorf("%w: it repeated term %d", errBadData, term)
	case term > r.view().starts.Term():
		return fmt.Errorf("%w: no listed writer started term %d: check the list of writers", errBadData, term)
	default:
		r.term = term
	}
	return nil
}

var errOtherHistory = errors.New("the batch belongs to another history")

// open parses a batch, and checks that a listed writer sealed exactly these
// records for the latest history.
func (v view) open(raw []byte) (chain.Batch, error) {
	b, err := v.inspect(raw)
	if err != nil {
		return b, err
	}
	return b, b.Seal.Verify(v.genesis)
}

// inspect is open without the check of the signature.
func (v view) inspect(raw []byte) (chain.Batch, error) {
	b, err := chain.ParseBatch(raw)
	if err != nil {
		return b, err
	}
	if err := v.permits(b.Seal); err != nil {
		return b, err
	}
	if !v.starts.Admits(b.Seal) {
		return b, fmt.Errorf("records %d to %d lie outside term %d", b.Seal.First, b.Seal.Last, b.Seal.Term)
	}
	return b, b.Check()
}

// continuedBy checks that a batch continues v. Records that v holds are
// compared, through the digest, and skipped.
func (v view) continuedBy(b chain.Batch) error {
	at, s := v.prefix(v.tip), b.Seal
	if s.First > at.Seq+1 || s.Last <= at.Seq {
		return fmt.Errorf("it sent records %d to %d, and the next is %d", s.First, s.Last, at.Seq+1)
	}
	if b.DigestAt(at.Seq) != at.Digest {
		return errOtherHistory
	}
	for _, r := range v.cfg.Retired {
		if at.Seq < r.LSN && r.LSN <= s.Last && b.DigestAt(r.LSN) != r.Digest {
			return fmt.Errorf("its digest at LSN %d is not the one at which %s retired", r.LSN, r.Writer)
		}
	}
	return nil
}

// accept makes every check of a batch that is to follow v.
func (l *Log) accept(v view, raw []byte) (chain.Batch, error) {
	b, err := v.open(raw)
	if err == nil {
		err = v.continuedBy(b)
	}
	if err != nil || v.cfg.Verify == nil {
		return b, err
	}
	for r := range b.Records(v.applied()) {
		if err := v.cfg.Verify(Record(r)); err != nil {
			c := Conflict{Writer: b.Seal.Writer, LSN: r.LSN, Reason: fmt.Sprintf("Verify refused record %d of %s: %v", r.LSN, b.Seal.Writer, err)}
			l.report(c, "")
			return b, errors.New(c.Reason)
		}
	}
	return b, nil
}

// commitReceived commits batches that were checked against v, if that still holds.
func (l *Log) commitReceived(ctx context.Context, v view, batches []chain.Batch, check func() error) error {
	if len(batches) == 0 {
		return nil
	}
	if err := l.lock(ctx, l.writing); err != nil {
		return err
	}
	defer l.writing.release()
	now := l.view()
	// The context ends, under the lock, when the writers or retirements change.
	current := ctx.Err() == nil && now.follows() && now.tip == v.tip && now.resyncs == v.resyncs && now.verified == v.verified
	for _, b := range batches {
		current = current && now.starts.Admits(b.Seal)
	}
	if !current {
		return errors.New("the log changed while its records were checked")
	}
	return l.commit(batches, check)
}

// adoptBase starts an empty log after the batch that a feeder last pruned.
func (l *Log) adoptBase(ctx context.Context, link *link) error {
	if link.base == nil {
		return nil
	}
	for _, lock := range []semaphore{l.pruning, l.writing} {
		if err := l.lock(ctx, lock); err != nil {
			return err
		}
		defer lock.release()
	}
	v := l.view()
	if v.tip != nil || !v.follows() || !v.starts.Admits(link.base) {
		return errors.New("its oldest record does not fit this log")
	}
	if err := v.authorize(link.base); err != nil {
		return err
	}
	if err := l.update(func(d *durable) { d.base = link.base }); err != nil {
		return err
	}
	link.at = v.prefix(link.base)
	return nil
}
