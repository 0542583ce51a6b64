package cascade

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/protocols/cascade/internal/chain"
	"github.com/foggara/foggara/protocols/flow"
)

// history is what a node holds of a log at one moment, and the rules for what
// may join it. It does no I/O. A change replaces a field, and never alters what
// it points to, so a copy stays true to its moment.
type history struct {
	self    peer.ID
	genesis chain.Digest

	cfg      LogConfig
	verified bool // cfg had a Verify, even if a restart lost it
	starts   chain.Lineage
	// writeTerm is the term in which this node appends. It is stored, and not
	// derived from the terms, so that a wiped disk never resumes a term.
	writeTerm uint64
	base, tip *chain.Seal // of the last batch pruned and applied, or nil
	missed    uint64      // the base at which this node began, if that was not the start
	fork      *divergence
	running   bool      // not closed in good order, as far as the state file knows
	resyncs   uint64    // tells a reader that history was cut under it
	feeders   []peer.ID // they may hold a slot for this node; oldest first
}

type divergence struct {
	reason  string
	valid   uint64  // records up to here are not in dispute
	witness peer.ID // has the other history, if the fork may lie above valid
	differs uint64  // the lowest LSN at which a writer has signed another digest, or 0
	damaged bool    // the database could not be opened
}

// firstTerm returns the term in which a node writes a new log, or 0.
func firstTerm(cfg LogConfig, self peer.ID) uint64 {
	if i := slices.Index(cfg.Writers, self); i == 0 || i > 0 && cfg.Shared {
		return 1
	}
	return 0
}

// lastOf returns the LSN of a seal, which is 0 for none.
func lastOf(s *chain.Seal) uint64 {
	if s == nil {
		return 0
	}
	return s.Last
}

func (h history) applied() uint64 { return lastOf(h.tip) }

// prefix returns the position of a seal, which is the log's start for none.
func (h history) prefix(s *chain.Seal) flow.Prefix {
	if s == nil {
		return flow.Prefix{Digest: h.genesis}
	}
	return flow.Prefix{Seq: s.Last, Digest: s.Digest}
}

// end returns the bookmark of the last record.
func (h history) end() Bookmark {
	if h.tip == nil {
		return Bookmark{Term: h.starts.Term()}
	}
	return Bookmark{Term: h.tip.Term, LSN: h.tip.Last}
}

func (h history) role() Role {
	if h.writeTerm == h.starts.Term() && h.cfg.active(h.self) {
		return RoleWriter
	}
	return RoleFollower
}

// leads reports whether this node is the top of a tree.
func (h history) leads() bool { return h.role() == RoleWriter && h.fork == nil }

// follows reports whether this node should have a feeder.
func (h history) follows() bool {
	return h.role() == RoleFollower && h.fork == nil && !h.awaitsVerify()
}

func (h history) awaitsVerify() bool { return h.verified && h.cfg.Verify == nil }

func (h history) recentStarts() []*chain.Seal {
	return slices.Clone(h.starts[max(0, len(h.starts)-recentStarts):])
}

// authorize reports whether a seal's writer may sign it, and did.
func (h history) authorize(s *chain.Seal) error {
	if err := h.permits(s); err != nil {
		return err
	}
	return s.Verify(h.genesis)
}

// permits reports whether a seal's writer may sign it.
func (h history) permits(s *chain.Seal) error {
	r, retired := h.cfg.retirement(s.Writer)
	switch {
	case !slices.Contains(h.cfg.Writers, s.Writer):
		return fmt.Errorf("%s sealed it, and is not a listed writer", s.Writer)
	case h.cfg.Shared && s.Term != 1, !h.cfg.Shared && h.cfg.owner(s.Term) != s.Writer:
		return fmt.Errorf("term %d does not belong to %s: check the order of the writers, and whether the log is shared", s.Term, s.Writer)
	case retired && (s.Last > r.LSN || s.Last == r.LSN && (s.Kind == chain.KindStart || s.Digest != r.Digest)):
		return fmt.Errorf("%s sealed it beyond its retirement at LSN %d", s.Writer, r.LSN)
	}
	return nil
}

// outlived reports whether this node is past a writer's retirement, so that
// nothing signed with that key can change its history.
func (h history) outlived(writer peer.ID) bool {
	r, retired := h.cfg.retirement(writer)
	return retired && h.applied() >= r.LSN
}

// admits reports whether a listed writer sealed a batch for the latest history.
func (h history) admits(s *chain.Seal) bool { return h.starts.Admits(s) && h.authorize(s) == nil }

// lineageOf returns the terms that lead to a later term's start, which come
// from others or are known here, if their writers signed them all.
func (h history) lineageOf(start *chain.Seal, others []*chain.Seal) (chain.Lineage, error) {
	starts, ok := chain.Extend(start, others, h.starts)
	if !ok || h.outlived(start.Writer) {
		return nil, fmt.Errorf("term %d lacks the start of an earlier term, or its writer is retired", start.Term)
	}
	for _, s := range slices.Backward(starts) {
		if known := h.starts.UpTo(s.Term); len(known) == 0 || !bytes.Equal(known[len(known)-1].Raw, s.Raw) {
			if err := h.authorize(s); err != nil {
				return nil, err
			}
		}
	}
	return starts, nil
}

// forkUnder returns how the records held contradict a later history, or nil.
func (h history) forkUnder(starts chain.Lineage) *divergence {
	latest := starts[len(starts)-1]
	shared := h.starts.Shared(starts, h.applied())
	switch {
	case h.fork != nil:
		fork := *h.fork
		if fork.valid = min(fork.valid, shared); fork.witness != "" {
			fork.witness = latest.Writer
		}
		return &fork
	case shared < h.applied():
		return &divergence{valid: shared, reason: fmt.Sprintf(
			"term %d of %s replaces records %d to %d, which this node holds", latest.Term, latest.Writer, shared+1, h.applied())}
	case h.tip != nil && !starts.Admits(h.tip):
		after, _, _ := h.starts.Span(h.tip.Term)
		return &divergence{valid: after, differs: h.applied(), witness: latest.Writer, reason: fmt.Sprintf(
			"term %d of %s continues another digest at LSN %d", latest.Term, latest.Writer, h.applied())}
	}
	return nil
}

// unrefuted returns the LSN up to which no signature that this node has seen
// contradicts the records of a diverged log.
func (h history) unrefuted() uint64 {
	switch f := h.fork; {
	case f.witness == "" || f.valid >= h.applied():
		return f.valid
	case f.differs > 0:
		return f.differs - 1
	}
	return h.applied() - 1
}

// disputedBy reports whether an authorized seal with another digest puts the
// records held in doubt. It does not once a later term has signed for exactly them.
func (h history) disputedBy(s *chain.Seal) bool {
	if h.tip == nil || s.Term < h.tip.Term || h.outlived(s.Writer) {
		return false
	}
	_, end, _ := h.starts.Span(h.tip.Term)
	return h.applied() != end
}

var errOtherHistory = errors.New("the batch belongs to another history")

// inspect parses a batch, and checks that it holds the records of its seal, and
// that a listed writer may seal them for the latest history. The signature is
// left to the caller.
func (h history) inspect(raw []byte) (chain.Batch, error) {
	b, err := chain.ParseBatch(raw)
	if err != nil {
		return b, err
	}
	if err := h.permits(b.Seal); err != nil {
		return b, err
	}
	if !h.starts.Admits(b.Seal) {
		return b, fmt.Errorf("records %d to %d lie outside term %d", b.Seal.First, b.Seal.Last, b.Seal.Term)
	}
	return b, b.Check()
}

// continuedBy checks that a batch continues h. Records that h holds are
// compared, through the digest, and skipped.
func (h history) continuedBy(b chain.Batch) error {
	at, s := h.prefix(h.tip), b.Seal
	if s.First > at.Seq+1 || s.Last <= at.Seq {
		return fmt.Errorf("it sent records %d to %d, and the next is %d", s.First, s.Last, at.Seq+1)
	}
	if b.DigestAt(at.Seq) != at.Digest {
		return errOtherHistory
	}
	for _, r := range h.cfg.Retired {
		if at.Seq < r.LSN && r.LSN <= s.Last && b.DigestAt(r.LSN) != r.Digest {
			return fmt.Errorf("its digest at LSN %d is not the one at which %s retired", r.LSN, r.Writer)
		}
	}
	return nil
}

// mayAppend returns why this node may not append, with or without giving LSNs.
func (h history) mayAppend(positioned bool) error {
	term := h.starts.Term()
	switch {
	case h.fork != nil && h.role() == RoleWriter:
		return h.errDiverged()
	case h.fork != nil:
		return fmt.Errorf("%w; also, %w", h.errDiverged(), ErrNotWriter)
	case h.role() == RoleWriter && h.cfg.Shared && !positioned:
		return fmt.Errorf("log %q: %w: give each record's LSN with AppendAt", h.cfg.Name, ErrShared)
	case h.role() == RoleWriter:
		return nil
	case h.cfg.active(h.self) && (h.cfg.Shared || h.cfg.owner(term) == h.self):
		return fmt.Errorf("log %q: %w since it lost records: let it catch up, then promote it", h.cfg.Name, ErrNotWriter)
	case h.cfg.Shared:
		return fmt.Errorf("log %q: %w: append on one of its writers", h.cfg.Name, ErrNotWriter)
	}
	return fmt.Errorf("log %q: %w: term %d belongs to %s: append there, or promote a listed writer",
		h.cfg.Name, ErrNotWriter, term, h.cfg.owner(term))
}

// reached reports whether the bookmark's record is applied, or why it never will be.
func (h history) reached(b Bookmark) (bool, error) {
	known := b.Term <= h.starts.Term()
	// The position of a term start, which Promote returns, also counts as that term's.
	atStart := slices.ContainsFunc(h.starts, func(s *chain.Seal) bool { return b == Bookmark{s.Term, s.Last} })
	switch term := h.starts.TermAt(b.LSN); {
	case b.LSN == 0:
		return true, nil
	case known && term != b.Term && !atStart:
		return false, fmt.Errorf("log %q: bookmark %s: %w: LSN %d belongs to term %d, so a promotion replaced it: append it again",
			h.cfg.Name, b, ErrReplaced, b.LSN, term)
	case h.fork != nil && (!known || b.LSN > h.fork.valid):
		return false, h.errDiverged()
	}
	return known && b.LSN <= h.applied(), nil
}

// configure replaces the configuration, or with merge adds to it. The log is stored in dir.
func (h *history) configure(cfg LogConfig, merge bool, dir string) error {
	if merge {
		cfg = cfg.over(h.cfg)
	}
	used := h.tip != nil || len(h.starts) > 0
	switch compatible := cfg.Shared == h.cfg.Shared && isPrefix(h.cfg.Writers, cfg.Writers); {
	case used && !slices.ContainsFunc(cfg.Writers, func(id peer.ID) bool { return slices.Contains(h.cfg.Writers, id) }):
		return fmt.Errorf("log %q: %w, which has none of these writers but %v: if the log was started afresh under the same name, as in a relaunch, stop the node and move %s away",
			cfg.Name, ErrConfig, h.cfg.Writers, dir)
	case used && !compatible:
		return fmt.Errorf("log %q: %w, which has shared = %t and the writers %v: leave those as they are, and add new writers at the end; if the log was started afresh, stop the node and move %s away",
			cfg.Name, ErrConfig, h.cfg.Shared, h.cfg.Writers, dir)
	case !compatible, cfg.Shared && !slices.Contains(h.cfg.Writers, h.self):
		h.writeTerm = firstTerm(cfg, h.self)
	}
	h.cfg, h.verified = cfg, cfg.Verify != nil || merge && h.verified
	return nil
}

// nextTerm returns the terms with the unsigned start of this node's next one at their end.
func (h history) nextTerm() (chain.Lineage, error) {
	term, ok := chain.NextTerm(slices.Index(h.cfg.Writers, h.self), h.starts.Term())
	start := &chain.Seal{Kind: chain.KindStart, Term: term, Last: h.applied(), Digest: h.prefix(h.tip).Digest}
	if h.tip != nil {
		start.Parent = h.tip.Term
	}
	starts, fits := chain.Extend(start, h.starts)
	if !ok || !fits {
		return nil, fmt.Errorf("log %q: its history of terms is %w for another: start a new log", h.cfg.Name, ErrTooLarge)
	}
	return starts, nil
}

func (h history) errDiverged() error {
	if h.fork.damaged {
		return errDamaged(h.cfg.Name, h.fork.reason)
	}
	return fmt.Errorf("log %q: %w: %s: %s", h.cfg.Name, ErrDiverged, h.fork.reason, resyncRemedy)
}
