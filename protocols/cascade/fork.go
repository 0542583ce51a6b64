package cascade

import (
	"context"
	"errors"
	"fmt"
	"sort"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/protocols/cascade/internal/chain"
	"github.com/foggara/foggara/protocols/cascade/internal/pb"
)

// fetch returns a peer's sealed batch that holds lsn. If the peer is behind,
// it returns no batch and where the peer ends.
func (l *Log) fetch(ctx context.Context, from peer.ID, lsn uint64) (b chain.Batch, end uint64, err error) {
	r, err := l.ask(ctx, from, &pb.Hello{Op: pb.Op_OP_FETCH, Log: l.genesis[:], Lsn: lsn})
	switch {
	case err != nil:
		return b, 0, err
	case r.answer == pb.Answer_ANSWER_BEHIND && lastOf(r.tip) < lsn:
		return b, lastOf(r.tip), nil
	case r.refusal() != nil:
		return b, 0, r.refusal()
	}
	if b, err = l.view().open(r.batch); err == nil && (lsn < b.Seal.First || lsn > b.Seal.Last) {
		err = fmt.Errorf("%s sent a batch without record %d", from, lsn)
	}
	return b, 0, err
}

// challenge asks a feeder that claims another history for a writer's word on it.
func (l *Log) challenge(ctx context.Context, v view, from peer.ID) {
	limited, cancel := context.WithTimeout(ctx, l.svc.cfg.Timeout)
	defer cancel()
	b, _, err := l.fetch(limited, from, v.applied())
	if err == nil && b.Seal != nil && b.DigestAt(v.applied()) != v.tip.Digest {
		l.contradict(ctx, v, from, b.Seal, v.applied())
	}
}

// forkPoint is where a peer's history leaves this node's.
type forkPoint struct {
	// shared is the last LSN known to be the same in both.
	shared uint64
	// other is the peer's record after shared, if it differs from this node's.
	other  *chain.Record
	writer peer.ID
}

// locateFork bisects both histories, which a rolling digest allows.
func (l *Log) locateFork(ctx context.Context, v view, from peer.ID) (forkPoint, error) {
	low, high := lastOf(v.base), v.applied()
	if low == high && low > 0 { // all is pruned, so only the last digest can be compared
		if b, _, err := l.fetch(ctx, from, low); err != nil || b.Seal != nil && b.DigestAt(low) != v.tip.Digest {
			return forkPoint{}, err
		}
	}
	var readErr error
	for low < high {
		b, end, err := l.fetch(ctx, from, low+(high-low+1)/2)
		if err != nil {
			return forkPoint{}, err
		}
		if b.Seal == nil {
			high = end
			continue
		}
		differs := func(lsn uint64) bool {
			own, err := l.digestAt(v, lsn)
			readErr = errors.Join(readErr, err)
			return own != b.DigestAt(lsn)
		}
		first, last := max(b.Seal.First-1, low), min(b.Seal.Last, high)
		same := uint64(sort.Search(int(last-first+1), func(i int) bool { return differs(first + uint64(i)) }))
		switch {
		case readErr != nil:
			return forkPoint{}, readErr
		case same == 0 && first == low:
			return forkPoint{}, nil // they part before the oldest record held
		case same == 0:
			high = first
		case first+same > last:
			low = last
		default:
			for other := range b.Records(first + same - 1) {
				return forkPoint{shared: other.LSN - 1, other: &other, writer: b.Seal.Writer}, nil
			}
		}
	}
	return forkPoint{shared: low}, nil
}

// auditConflicts decides whether a conflict in a shared log is a fork: whether
// the first record that differs passes Verify.
func (l *Log) auditConflicts(ctx context.Context) {
	for {
		select {
		case <-l.auditDue:
		case <-ctx.Done():
			return
		}
		due := map[*conflict]peer.ID{}
		l.mu.Lock()
		for _, c := range l.conflicts {
			if c.witness != "" && !c.audited {
				due[c] = c.witness
			}
		}
		l.mu.Unlock()
		for c, witness := range due {
			if !l.audit(ctx, c, witness) {
				l.auditDue.ring()
			}
		}
		if !wait.Sleep(ctx, l.svc.cfg.Timeout) {
			return
		}
	}
}

// audit reports whether it came to a verdict.
func (l *Log) audit(ctx context.Context, c *conflict, witness peer.ID) bool {
	v := l.view()
	if v.fork != nil || v.cfg.Verify == nil {
		return !v.awaitsVerify()
	}
	at, err := l.locateFork(ctx, v, witness)
	if err != nil {
		return false
	}
	if at.other == nil {
		return true // this witness showed nothing; the next conflicting seal names another
	}
	reason := fmt.Sprintf("%s sealed another record at LSN %d, and it passes Verify", at.writer, at.other.LSN)
	if err := v.cfg.Verify(Record(*at.other)); err != nil {
		reason = fmt.Sprintf("%s sealed another record at LSN %d, which Verify refuses: %v", at.writer, at.other.LSN, err)
	} else if !v.outlived(at.writer) {
		l.diverge(ctx, v, &divergence{valid: at.shared, reason: reason})
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	c.audited, c.LSN, c.Reason = true, at.other.LSN, oneLine(reason)
	return true
}
