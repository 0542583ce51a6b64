package cascade

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/protocols/cascade/internal/chain"
)

// maxGroup is the size at which a group takes no more appends; they wait. It is
// less when many logs share the memory.
const maxGroup = 8 << 20

// appender seals and commits a writer's records. The appends that arrive during
// one sync share the next.
type appender struct {
	log *replica
	key crypto.PrivKey
	due chan struct{} // a group is open

	mu     sync.Mutex
	open   *group
	taken  wait.Change
	limit  int // the size at which the open group is full
	expect int // the size of the group before last: two crowds of callers take turns
	last   int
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
		if err := checkSize(l.name, p, nil, &total); err != nil {
			return Bookmark{}, err
		}
	}
	if len(payloads) == 0 {
		h := l.view()
		if err := cmp.Or(l.ended(context.Background()), h.mayAppend(false)); err != nil {
			return Bookmark{}, err
		}
		return h.end(), nil
	}
	g, count, err := l.appender.enqueue(ctx, payloads)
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

func checkSize(name string, payload, proof []byte, total *int) error {
	*total += chain.Size(payload, proof)
	switch {
	case len(payload) > MaxRecordSize:
		return fmt.Errorf("log %q: a record of %d bytes is %w: the limit is 16 MiB, so split it", name, len(payload), ErrTooLarge)
	case len(proof) > MaxProofSize:
		return fmt.Errorf("log %q: a proof of %d bytes is %w: the limit is 4 MiB", name, len(proof), ErrTooLarge)
	case *total > MaxAppendSize:
		return fmt.Errorf("log %q: the append is %w: the limit is 256 MiB, so make several calls", name, ErrTooLarge)
	}
	return nil
}

// enqueue copies payloads into the open group, and returns its count so far.
func (a *appender) enqueue(ctx context.Context, payloads [][]byte) (*group, uint64, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	_ = a.taken.Until(ctx, &a.mu, func() bool { return a.open == nil || a.open.records.Size() < a.limit })
	if err := a.log.ended(ctx); err != nil {
		return nil, 0, err
	}
	if a.open == nil {
		a.open = &group{done: make(chan struct{}), records: chain.Builder{Expect: a.expect}}
		a.limit = min(maxGroup, a.log.store.Share()/4)
		wait.Signal(a.due)
	}
	for _, p := range payloads {
		a.open.records.Add(p, nil)
	}
	return a.open, a.open.records.Count(), nil
}

// run commits the groups. Its last round fails the one that a close left open.
func (a *appender) run(ctx context.Context) {
	for closed := false; !closed; {
		select {
		case <-a.due:
		case <-ctx.Done():
			closed = true
		}
		a.mu.Lock()
		g := a.open
		if a.open = nil; g != nil {
			a.expect, a.last = a.last, g.records.Size()
		}
		a.taken.Notify()
		a.mu.Unlock()
		if g == nil {
			continue
		}
		g.err = a.log.write(context.Background(), func(h history) error {
			if err := h.mayAppend(false); err != nil {
				return err
			}
			g.after = Bookmark{Term: h.writeTerm, LSN: h.applied()}
			return a.seal(h, &g.records)
		})
		close(g.done)
	}
}

// seal signs and commits records, if there are any. The caller is in write.
func (a *appender) seal(h history, records *chain.Builder) error {
	batches, err := records.Seal(h.genesis, h.self, a.key, h.writeTerm, h.applied(), h.prefix(h.tip).Digest)
	if err != nil {
		return fmt.Errorf("log %q: %w", a.log.name, err)
	}
	if len(batches) == 0 {
		return nil
	}
	return a.log.commit(batches, nil)
}

// AppendAt adds records at given positions, the first at lsn, and returns the
// last one's bookmark once they are synced. It is how a shared log is written;
// on another log it makes an append safe to retry.
//
// A record that is already held must have the same payload ([ErrConflict]),
// and keeps its proof. A record's LSN and Term may be left zero. An error adds
// nothing. With no records it only checks that this node may append.
func (l *Log) AppendAt(ctx context.Context, lsn uint64, records ...Record) (last Bookmark, err error) {
	if lsn == 0 {
		return Bookmark{}, errZeroLSN(l.name)
	}
	total := 0
	for _, r := range records {
		if err := checkSize(l.name, r.Payload, r.Proof, &total); err != nil {
			return Bookmark{}, err
		}
	}
	err = l.write(ctx, func(h history) error {
		if err := h.mayAppend(true); err != nil || len(records) == 0 {
			last = h.end()
			return err
		}
		if lsn > h.applied()+1 {
			return fmt.Errorf("log %q: %w: the next LSN is %d, not %d", l.name, ErrGap, h.applied()+1, lsn)
		}
		var fresh chain.Builder
		for i, r := range records {
			last.LSN = lsn + uint64(i)
			if last.Term = h.starts.TermAt(last.LSN); r.LSN != 0 && r.LSN != last.LSN || r.Term != 0 && r.Term != last.Term {
				return fmt.Errorf("%w: log %q: the record marked %d:%d would be %s", ErrInvalid, l.name, r.Term, r.LSN, last)
			}
			if last.LSN > h.applied() {
				fresh.Add(r.Payload, r.Proof)
			}
		}
		if err := l.checkRepeat(ctx, lsn, records[:len(records)-int(fresh.Count())]); err != nil {
			return err
		}
		return l.appender.seal(h, &fresh)
	})
	if err != nil {
		return Bookmark{}, err
	}
	return last, nil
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
