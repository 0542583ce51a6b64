package cascade

import (
	"context"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/protocols/cascade/internal/chain"
)

// auditor holds the seals that peers show against this node's records. It is
// what learns of a new term, and what finds the log diverged.
type auditor struct {
	*evidence
	log    *replica
	client *client
	due    chan struct{} // a conflict awaits an audit
}

// hear takes seals from anywhere. Only what a listed writer signed has any
// effect, so the peer need not be trusted.
func (a *auditor) hear(ctx context.Context, from peer.ID, seals ...*chain.Seal) {
	seals = slices.DeleteFunc(slices.Clone(seals), func(s *chain.Seal) bool { return s == nil })
	var latest *chain.Seal
	for _, s := range seals {
		if s.Kind == chain.KindStart && (latest == nil || s.Term > latest.Term) {
			latest = s
		}
	}
	if latest != nil && latest.Term > a.log.view().starts.Term() {
		if err := a.learnTerm(ctx, latest, seals); err != nil {
			logger.Debugw("term start ignored", "log", a.log.name, "from", from, "err", err)
		}
	}
	for _, s := range seals {
		if s.Kind == chain.KindBatch && a.add(a.log.view(), from, s) {
			a.compare(ctx, from, s)
		}
	}
}

// learnTerm moves this node to the history that a later term continues.
func (a *auditor) learnTerm(ctx context.Context, start *chain.Seal, others []*chain.Seal) error {
	starts, err := a.log.view().lineageOf(start, others)
	if err != nil {
		return err
	}
	return a.log.write(ctx, func(h history) error {
		if start.Term <= h.starts.Term() {
			return nil
		}
		logger.Infow("new term", "log", a.log.name, "term", start.Term, "writer", start.Writer, "after", start.Last)
		fork := h.forkUnder(starts)
		if fork != nil && h.fork == nil {
			logger.Errorw("diverged", "log", a.log.name, "reason", fork.reason)
		}
		a.log.enforce(func(h *history) { h.starts, h.fork = starts, fork })
		return nil
	})
}

// compareHeard compares the seals that this node catches up with.
func (a *auditor) compareHeard(ctx context.Context) {
	for _, s := range a.caughtUp(a.log.view()) {
		a.compare(ctx, s.from, s.Seal)
	}
}

// compare holds an authorized seal against this node's history.
func (a *auditor) compare(ctx context.Context, from peer.ID, s *chain.Seal) {
	h := a.log.view()
	if s.Writer == h.self && s.Term == h.writeTerm && h.leads() && s.Last > h.applied() {
		a.diverge(ctx, h, &divergence{valid: h.applied(), witness: from, reason: fmt.Sprintf(
			"this node sealed LSN %d, but its disk ends at %d", s.Last, h.applied())})
		return
	}
	lsn, digest := s.Last, s.Digest
	if lsn > h.applied() {
		lsn, digest = s.First-1, s.Prev
	}
	if lsn > h.applied() {
		return
	}
	if own, err := a.log.digestAt(h, lsn); err == nil && own == digest {
		a.agree(s.Writer, lsn)
	} else if err == nil {
		a.contradict(ctx, h, from, s, lsn)
	}
}

// contradict acts on an authorized seal under which the digest at lsn is not
// this node's.
func (a *auditor) contradict(ctx context.Context, h history, from peer.ID, s *chain.Seal, lsn uint64) {
	c := Conflict{Writer: s.Writer, LSN: lsn, Reason: fmt.Sprintf("%s sealed another history at LSN %d of term %d", s.Writer, lsn, s.Term)}
	switch {
	case !h.disputedBy(s):
	case h.cfg.Shared && h.verified:
		a.report(c, from)
		wait.Signal(a.due)
	default:
		a.report(c, "")
		after, _, _ := h.starts.Span(h.tip.Term)
		a.diverge(ctx, h, &divergence{valid: after, differs: lsn, witness: from, reason: c.Reason})
	}
}

// challenge asks a feeder that claims another history for a writer's word on it.
func (a *auditor) challenge(ctx context.Context, h history, from peer.ID) {
	limited, cancel := context.WithTimeout(ctx, a.log.node.Timeout)
	defer cancel()
	b, _, err := a.client.fetch(limited, from, h.applied())
	if err == nil && b.Seal != nil && b.DigestAt(h.applied()) != h.tip.Digest {
		a.contradict(ctx, h, from, b.Seal, h.applied())
	}
}

// report shows a conflict in the status.
func (a *auditor) report(c Conflict, witness peer.ID) {
	if c.Reason = oneLine(c.Reason); a.dispute(c, witness) {
		logger.Warnw("conflicting writer", "log", a.log.name, "writer", c.Writer, "reason", c.Reason)
	}
}

// diverge stops the log, unless it has closed or the history h has been replaced.
func (a *auditor) diverge(ctx context.Context, h history, fork *divergence) {
	_ = a.log.write(ctx, func(now history) error {
		if now.fork == nil && now.resyncs == h.resyncs && now.starts.Term() == h.starts.Term() {
			logger.Errorw("diverged", "log", a.log.name, "reason", fork.reason)
			a.log.enforce(func(h *history) { h.fork = fork })
		}
		return nil
	})
}

// run decides whether each conflict in a shared log is a fork: whether the first
// record that differs passes Verify.
func (a *auditor) run(ctx context.Context) {
	for {
		select {
		case <-a.due:
		case <-ctx.Done():
			return
		}
		for _, c := range a.disputes() {
			if c.witness != "" && !a.audit(ctx, c) {
				wait.Signal(a.due)
			}
		}
		wait.Sleep(ctx, a.log.node.Timeout)
	}
}

// audit reports whether it came to a verdict.
func (a *auditor) audit(ctx context.Context, c conflict) bool {
	h := a.log.view()
	if h.fork != nil || h.cfg.Verify == nil {
		return !h.awaitsVerify()
	}
	at, err := a.client.locateFork(ctx, h, c.witness)
	if err != nil || at.other == nil {
		return err == nil // this witness showed nothing; the next conflicting seal names another
	}
	reason := fmt.Sprintf("%s sealed another record at LSN %d, and it passes Verify", at.writer, at.other.LSN)
	if err := h.cfg.Verify(Record(*at.other)); err != nil {
		reason = fmt.Sprintf("%s sealed another record at LSN %d, which Verify refuses: %v", at.writer, at.other.LSN, err)
	} else if !h.outlived(at.writer) {
		a.diverge(ctx, h, &divergence{valid: at.differs - 1, reason: reason})
	}
	a.settle(Conflict{Writer: c.Writer, LSN: at.other.LSN, Reason: oneLine(reason)})
	return true
}
