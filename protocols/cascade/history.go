package cascade

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/protocols/cascade/internal/chain"
)

// hearing is a writer's seal, and the peer that showed it.
type hearing struct {
	seal *chain.Seal
	from peer.ID
	// ahead is set until this node has the records to compare the seal with.
	ahead bool
}

type conflict struct {
	Conflict
	// witness has the conflicting records, and is set while they await an audit.
	witness peer.ID
	audited bool
}

// authorize reports whether a seal's writer may sign it, and did.
func (v view) authorize(s *chain.Seal) error {
	if err := v.permits(s); err != nil {
		return err
	}
	return s.Verify(v.genesis)
}

// permits reports whether a seal's writer may sign it.
func (v view) permits(s *chain.Seal) error {
	r, retired := v.cfg.retirement(s.Writer)
	switch {
	case !slices.Contains(v.cfg.Writers, s.Writer):
		return fmt.Errorf("%s sealed it, and is not a listed writer", s.Writer)
	case v.cfg.Shared && s.Term != 1, !v.cfg.Shared && v.cfg.owner(s.Term) != s.Writer:
		return fmt.Errorf("term %d does not belong to %s: check the order of the writers, and whether the log is shared", s.Term, s.Writer)
	case retired && (s.Last > r.LSN || s.Last == r.LSN && (s.Kind == chain.KindStart || s.Digest != r.Digest)):
		return fmt.Errorf("%s sealed it beyond its retirement at LSN %d", s.Writer, r.LSN)
	}
	return nil
}

// outlived reports whether this node is past a writer's retirement, so that
// nothing signed with that key can change its history.
func (v view) outlived(writer peer.ID) bool {
	r, retired := v.cfg.retirement(writer)
	return retired && v.applied() >= r.LSN
}

// hear takes seals from anywhere. Only what a listed writer signed has any
// effect, so the peer need not be trusted.
func (l *Log) hear(ctx context.Context, from peer.ID, seals ...*chain.Seal) {
	seals = slices.DeleteFunc(slices.Clone(seals), func(s *chain.Seal) bool { return s == nil })
	var latest *chain.Seal
	for _, s := range seals {
		if s.Kind == chain.KindStart && (latest == nil || s.Term > latest.Term) {
			latest = s
		}
	}
	if latest != nil && latest.Term > l.view().starts.Term() {
		if err := l.learnTerm(ctx, latest, seals); err != nil {
			logger.Debugw("term start ignored", "log", l.name, "from", from, "err", err)
		}
	}
	for _, s := range seals {
		if s.Kind == chain.KindBatch {
			l.hearSeal(ctx, from, s)
		}
	}
}

// learnTerm moves this node to the history that a later term continues.
func (l *Log) learnTerm(ctx context.Context, start *chain.Seal, others []*chain.Seal) error {
	v := l.view()
	if err := v.authorize(start); err != nil {
		return err
	}
	starts, ok := chain.Extend(start, others, v.starts)
	if !ok || v.outlived(start.Writer) {
		return fmt.Errorf("term %d lacks the start of an earlier term, or its writer is retired", start.Term)
	}
	for _, s := range starts[:len(starts)-1] {
		if known := v.starts.UpTo(s.Term); len(known) == 0 || !bytes.Equal(known[len(known)-1].Raw, s.Raw) {
			if err := v.authorize(s); err != nil {
				return err
			}
		}
	}
	if err := l.lock(ctx, l.writing); err != nil {
		return err
	}
	defer l.writing.release()
	if v = l.view(); start.Term <= v.starts.Term() {
		return nil
	}
	logger.Infow("new term", "log", l.name, "term", start.Term, "writer", start.Writer, "after", start.Last)
	fork := v.forkUnder(starts)
	if fork != nil && v.fork == nil {
		logger.Errorw("diverged", "log", l.name, "reason", fork.reason)
	}
	l.enforce(func(d *durable) { d.starts, d.fork = starts, fork })
	return nil
}

// forkUnder returns how the records held contradict a later history, or nil.
func (v view) forkUnder(starts chain.Lineage) *divergence {
	latest := starts[len(starts)-1]
	shared := v.starts.Shared(starts, v.applied())
	switch {
	case v.fork != nil:
		fork := *v.fork
		if fork.valid = min(fork.valid, shared); fork.witness != "" {
			fork.witness = latest.Writer
		}
		return &fork
	case shared < v.applied():
		return &divergence{valid: shared, reason: fmt.Sprintf(
			"term %d of %s replaces records %d to %d, which this node holds", latest.Term, latest.Writer, shared+1, v.applied())}
	case v.tip != nil && !starts.Admits(v.tip):
		after, _, _ := v.starts.Span(v.tip.Term)
		return &divergence{valid: after, witness: latest.Writer, reason: fmt.Sprintf(
			"term %d of %s continues another digest at LSN %d", latest.Term, latest.Writer, v.applied())}
	}
	return nil
}

func (l *Log) hearSeal(ctx context.Context, from peer.ID, s *chain.Seal) {
	l.mu.Lock()
	v, last := l.viewLocked(), l.heard[s.Writer]
	l.mu.Unlock()
	known := last != nil && bytes.Equal(last.seal.Raw, s.Raw) || v.tip != nil && bytes.Equal(v.tip.Raw, s.Raw)
	if known || v.fork != nil || !v.starts.Admits(s) || v.authorize(s) != nil {
		return
	}
	l.mu.Lock()
	if last := l.heard[s.Writer]; (last == nil || s.Last > last.seal.Last) && l.starts.Term() == v.starts.Term() {
		l.heard[s.Writer] = &hearing{seal: s, from: from, ahead: s.Last > v.applied()}
	}
	l.mu.Unlock()
	l.compareSeal(ctx, from, s)
}

// compareHeard compares the seals that this node has caught up with.
func (l *Log) compareHeard(ctx context.Context) {
	var due []hearing
	l.mu.Lock()
	for _, h := range l.heard {
		if h.ahead && h.seal.Last <= lastOf(l.tip) {
			h.ahead = false
			due = append(due, *h)
		}
	}
	l.mu.Unlock()
	for _, h := range due {
		l.compareSeal(ctx, h.from, h.seal)
	}
}

// compareSeal holds an authorized seal against this node's history.
func (l *Log) compareSeal(ctx context.Context, from peer.ID, s *chain.Seal) {
	v := l.view()
	if s.Writer == l.self && s.Term == v.writeTerm && v.leads() && s.Last > v.applied() {
		l.diverge(ctx, v, &divergence{valid: v.applied(), witness: from, reason: fmt.Sprintf(
			"this node sealed LSN %d, but its disk ends at %d", s.Last, v.applied())})
		return
	}
	lsn, digest := s.Last, s.Digest
	if lsn > v.applied() {
		lsn, digest = s.First-1, s.Prev
	}
	if lsn > v.applied() {
		return
	}
	switch own, err := l.digestAt(v, lsn); {
	case err != nil:
	case own != digest:
		l.contradict(ctx, v, from, s, lsn)
	default:
		l.mu.Lock()
		defer l.mu.Unlock()
		if c := l.conflicts[s.Writer]; c != nil && lsn >= c.LSN {
			delete(l.conflicts, s.Writer) // it has come round
		}
	}
}

// contradict acts on an authorized seal under which the digest at lsn is not
// this node's.
func (l *Log) contradict(ctx context.Context, v view, from peer.ID, s *chain.Seal, lsn uint64) {
	if v.tip == nil || s.Term < v.tip.Term || v.outlived(s.Writer) {
		return
	}
	after, end, _ := v.starts.Span(v.tip.Term)
	if v.applied() == end {
		return // a later term has signed for exactly this history
	}
	reason := fmt.Sprintf("%s sealed another history at LSN %d of term %d", s.Writer, lsn, s.Term)
	if v.cfg.Shared && v.verified {
		l.report(Conflict{Writer: s.Writer, LSN: lsn, Reason: reason}, from)
		return
	}
	l.report(Conflict{Writer: s.Writer, LSN: lsn, Reason: reason}, "")
	l.diverge(ctx, v, &divergence{valid: after, witness: from, reason: reason})
}

// report shows a conflict in the status. With a witness, it asks for an audit.
func (l *Log) report(c Conflict, witness peer.ID) {
	c.Reason = oneLine(c.Reason)
	l.mu.Lock()
	defer l.mu.Unlock()
	known := l.conflicts[c.Writer]
	if known == nil {
		logger.Warnw("conflicting writer", "log", l.name, "writer", c.Writer, "reason", c.Reason)
		known = &conflict{Conflict: c}
		l.conflicts[c.Writer] = known
	}
	if witness != "" && !known.audited {
		known.witness = witness
		l.auditDue.ring()
	}
}

// diverge stops the log, unless the history that v showed has been replaced.
func (l *Log) diverge(ctx context.Context, v view, fork *divergence) {
	if l.lock(ctx, l.writing) != nil {
		return
	}
	defer l.writing.release()
	if now := l.view(); now.fork == nil && now.resyncs == v.resyncs && now.starts.Term() == v.starts.Term() {
		logger.Errorw("diverged", "log", l.name, "reason", fork.reason)
		l.enforce(func(d *durable) { d.fork = fork })
	}
}

// headLocked returns the highest LSN known to exist.
func (l *Log) headLocked() uint64 {
	head, _, _ := l.starts.Span(l.starts.Term())
	for writer, h := range l.heard {
		if l.conflicts[writer] == nil {
			head = max(head, h.seal.Last)
		}
	}
	return max(head, lastOf(l.tip))
}
