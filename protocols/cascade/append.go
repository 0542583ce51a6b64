package cascade

import (
	"bytes"
	"context"
	"fmt"
	"sync"

	"github.com/foggara/foggara/protocols/cascade/internal/chain"
)

// maxGroup is the size at which a group takes no more appends; they wait.
const maxGroup = 8 << 20

// appendQueue collects the appends that arrive during one sync for the next.
type appendQueue struct {
	mu     sync.Mutex
	open   *group
	taken  signal
	expect int // the size of the group before last: two crowds of callers take turns
	last   int
	closed bool
	due    bell
}

type group struct {
	records chain.Builder
	done    chan struct{}
	after   Bookmark // the group's term, and the LSN before its first record
	err     error
}

// Append adds records, and returns the last one's bookmark once they are
// synced here. They are stored all or none, and concurrent calls share one
// sync. With no payloads it only checks that this node may append.
//
// If ctx ends first, or the disk fails and the node then restarts, the records
// may be in the log all the same.
func (l *Log) Append(ctx context.Context, payloads ...[]byte) (Bookmark, error) {
	total := 0
	for _, p := range payloads {
		if err := l.checkSize(p, nil, &total); err != nil {
			return Bookmark{}, err
		}
	}
	if len(payloads) == 0 {
		v := l.view()
		if err := l.mayAppend(v, false); err != nil {
			return Bookmark{}, err
		}
		return v.end(), nil
	}
	g, count, err := l.enqueue(ctx, payloads)
	if err != nil {
		return Bookmark{}, err
	}
	select {
	case <-g.done:
	case <-ctx.Done():
		return Bookmark{}, ctx.Err()
	}
	if g.err != nil {
		return Bookmark{}, g.err
	}
	return Bookmark{Term: g.after.Term, LSN: g.after.LSN + count}, nil
}

func (l *Log) checkSize(payload, proof []byte, total *int) error {
	*total += chain.Size(payload, proof)
	switch {
	case len(payload) > MaxRecordSize:
		return fmt.Errorf("log %q: a record of %d bytes is %w: the limit is 16 MiB, so split it", l.name, len(payload), ErrTooLarge)
	case len(proof) > MaxProofSize:
		return fmt.Errorf("log %q: a proof of %d bytes is %w: the limit is 4 MiB", l.name, len(proof), ErrTooLarge)
	case *total > MaxAppendSize:
		return fmt.Errorf("log %q: the append is %w: the limit is 256 MiB, so make several calls", l.name, ErrTooLarge)
	}
	return nil
}

// enqueue copies payloads into the open group, and returns its count so far.
func (l *Log) enqueue(ctx context.Context, payloads [][]byte) (*group, uint64, error) {
	if err := ctx.Err(); err != nil {
		return nil, 0, err
	}
	q := &l.appends
	q.mu.Lock()
	for q.open != nil && q.open.records.Size() >= maxGroup {
		taken := q.taken.wait()
		q.mu.Unlock()
		if err := l.await(ctx, taken); err != nil {
			return nil, 0, err
		}
		q.mu.Lock()
	}
	defer q.mu.Unlock()
	if q.closed {
		return nil, 0, ErrClosed
	}
	if q.open == nil {
		q.open = &group{done: make(chan struct{}), records: chain.Builder{Expect: q.expect}}
		q.due.ring()
	}
	for _, p := range payloads {
		q.open.records.Add(p, nil)
	}
	return q.open, q.open.records.Count(), nil
}

func (l *Log) commitAppends(ctx context.Context) {
	q := &l.appends
	for closed := false; !closed; {
		select {
		case <-q.due:
		case <-ctx.Done():
			closed = true
		}
		q.mu.Lock()
		g := q.open
		q.open, q.closed = nil, closed
		if g != nil {
			q.expect, q.last = q.last, g.records.Size()
		}
		q.taken.fire()
		q.mu.Unlock()
		if g != nil {
			g.err = l.commitGroup(g)
			close(g.done)
		}
	}
}

func (l *Log) commitGroup(g *group) error {
	if l.lock(l.svc.ctx, l.writing) != nil {
		return ErrClosed
	}
	defer l.writing.release()
	v := l.view()
	if err := l.mayAppend(v, false); err != nil {
		return err
	}
	g.after = Bookmark{Term: v.writeTerm, LSN: v.applied()}
	return l.seal(v, &g.records)
}

// seal signs and commits records. The caller holds l.writing.
func (l *Log) seal(v view, records *chain.Builder) error {
	batches, err := records.Seal(l.genesis, l.self, l.svc.key, v.writeTerm, v.applied(), v.prefix(v.tip).Digest)
	if err != nil {
		return fmt.Errorf("log %q: %w", l.name, err)
	}
	return l.commit(batches, nil)
}

func (l *Log) mayAppend(v view, positioned bool) error {
	term := v.starts.Term()
	switch {
	case l.svc.ctx.Err() != nil:
		return ErrClosed
	case v.fork != nil && v.role() == RoleWriter:
		return l.errDiverged(v.fork)
	case v.fork != nil:
		return fmt.Errorf("%w; also, %w", l.errDiverged(v.fork), ErrNotWriter)
	case v.role() == RoleWriter && v.cfg.Shared && !positioned:
		return fmt.Errorf("log %q: %w: give each record's LSN (AppendAt, or --at)", l.name, ErrShared)
	case v.role() == RoleWriter:
		return nil
	case v.cfg.active(l.self) && (v.cfg.Shared || v.cfg.owner(term) == l.self):
		return fmt.Errorf("log %q: %w since it lost records: let it catch up, then promote it", l.name, ErrNotWriter)
	case v.cfg.Shared:
		return fmt.Errorf("log %q: %w: append on one of its writers", l.name, ErrNotWriter)
	}
	return fmt.Errorf("log %q: %w: term %d belongs to %s: append there, or promote a listed writer",
		l.name, ErrNotWriter, term, v.cfg.owner(term))
}

// AppendAt adds records at given positions, the first at lsn, and returns the
// last one's bookmark once they are synced. It is how a shared log is written;
// on another log it makes an append safe to retry.
//
// A record that is already held must have the same payload ([ErrConflict]),
// and keeps its proof. A record's LSN and Term may be left zero. An error adds
// nothing. With no records it only checks that this node may append.
func (l *Log) AppendAt(ctx context.Context, lsn uint64, records ...Record) (Bookmark, error) {
	if lsn == 0 {
		return Bookmark{}, fmt.Errorf("%w: log %q: the first LSN is 1", ErrInvalid, l.name)
	}
	total := 0
	for _, r := range records {
		if err := l.checkSize(r.Payload, r.Proof, &total); err != nil {
			return Bookmark{}, err
		}
	}
	if err := l.lock(ctx, l.writing); err != nil {
		return Bookmark{}, err
	}
	defer l.writing.release()
	v := l.view()
	if err := l.mayAppend(v, true); err != nil {
		return Bookmark{}, err
	}
	if len(records) == 0 {
		return v.end(), nil
	}
	if lsn > v.applied()+1 {
		return Bookmark{}, fmt.Errorf("log %q: %w: the next LSN is %d, not %d", l.name, ErrGap, v.applied()+1, lsn)
	}
	for i, r := range records {
		at := lsn + uint64(i)
		if term := v.starts.TermAt(at); r.LSN != 0 && r.LSN != at || r.Term != 0 && r.Term != term {
			return Bookmark{}, fmt.Errorf("%w: log %q: the record marked %d:%d would be %d:%d", ErrInvalid, l.name, r.Term, r.LSN, term, at)
		}
	}
	held := min(uint64(len(records)), v.applied()+1-lsn)
	if err := l.checkRepeat(ctx, lsn, records[:held]); err != nil {
		return Bookmark{}, err
	}
	var fresh chain.Builder
	for _, r := range records[held:] {
		fresh.Add(r.Payload, r.Proof)
	}
	if fresh.Count() > 0 {
		if err := l.seal(v, &fresh); err != nil {
			return Bookmark{}, err
		}
	}
	last := lsn + uint64(len(records)) - 1
	return Bookmark{Term: v.starts.TermAt(last), LSN: last}, nil
}

func (l *Log) checkRepeat(ctx context.Context, lsn uint64, records []Record) error {
	if len(records) == 0 {
		return nil
	}
	for held, err := range l.Read(ctx, lsn) {
		if err != nil {
			return err
		}
		if !bytes.Equal(held.Payload, records[0].Payload) {
			return fmt.Errorf("log %q: LSN %d: %w, and a log never replaces one", l.name, held.LSN, ErrConflict)
		}
		if records = records[1:]; len(records) == 0 {
			break
		}
	}
	return nil
}
