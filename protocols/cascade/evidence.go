package cascade

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/protocols/cascade/internal/chain"
)

// evidence is what the writers are known to have signed beside the records held:
// the highest seal of each, and those that conflict. It does no I/O.
type evidence struct {
	mu        sync.Mutex
	seals     map[peer.ID]heardSeal
	conflicts map[peer.ID]conflict
}

// heardSeal is a writer's seal, and the peer that showed it.
type heardSeal struct {
	*chain.Seal
	from peer.ID
	// under is the latest term when it was heard. A later one may rule it out.
	under uint64
	// ahead is set until this node has the records to compare the seal with.
	ahead bool
}

type conflict struct {
	Conflict
	// witness has the conflicting records, and is set while they await an audit.
	witness peer.ID
	audited bool
}

func newEvidence() *evidence {
	return &evidence{seals: map[peer.ID]heardSeal{}, conflicts: map[peer.ID]conflict{}}
}

// add reports whether a batch's seal is news that h admits, and keeps it if it
// is its writer's highest.
func (e *evidence) add(h history, from peer.ID, s *chain.Seal) bool {
	term := h.starts.Term()
	e.mu.Lock()
	last := e.seals[s.Writer]
	e.mu.Unlock()
	known := last.under == term && bytes.Equal(last.Raw, s.Raw) || h.tip != nil && bytes.Equal(h.tip.Raw, s.Raw)
	if known || h.fork != nil || !h.admits(s) {
		return false
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if last := e.seals[s.Writer]; last.under < term || last.under == term && s.Last > last.Last {
		e.seals[s.Writer] = heardSeal{Seal: s, from: from, under: term, ahead: s.Last > h.applied()}
	}
	return true
}

// caughtUp returns, once, the seals that h now has the records for.
func (e *evidence) caughtUp(h history) (due []heardSeal) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for writer, s := range e.seals {
		if s.ahead && s.under == h.starts.Term() && s.Last <= h.applied() {
			s.ahead = false
			e.seals[writer], due = s, append(due, s)
		}
	}
	return due
}

// head returns the highest LSN known to exist.
func (e *evidence) head(h history) uint64 {
	head, _, _ := h.starts.Span(h.starts.Term())
	e.mu.Lock()
	defer e.mu.Unlock()
	for writer, s := range e.seals {
		if _, conflicts := e.conflicts[writer]; !conflicts && s.under == h.starts.Term() {
			head = max(head, s.Last)
		}
	}
	return max(head, h.applied())
}

// dispute reports whether this is a writer's first conflict, which it keeps.
// With a witness, the conflict awaits an audit, unless it has had one.
func (e *evidence) dispute(c Conflict, witness peer.ID) (first bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	known, ok := e.conflicts[c.Writer]
	if !ok {
		known.Conflict = c
	}
	if witness != "" && !known.audited {
		known.witness = witness
	}
	e.conflicts[c.Writer] = known
	return !ok
}

// settle replaces a conflict with what its audit found.
func (e *evidence) settle(c Conflict) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if _, ok := e.conflicts[c.Writer]; ok {
		e.conflicts[c.Writer] = conflict{Conflict: c, audited: true}
	}
}

// agree ends the conflict of a writer that has sealed this node's digest at lsn.
func (e *evidence) agree(writer peer.ID, lsn uint64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if lsn >= e.conflicts[writer].LSN {
		delete(e.conflicts, writer)
	}
}

// disputes returns the conflicts, sorted by writer.
func (e *evidence) disputes() []conflict {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.SortedFunc(maps.Values(e.conflicts), func(a, b conflict) int { return cmp.Compare(a.Writer, b.Writer) })
}

// forget drops the seals, and the conflicts too if the records are replaced.
func (e *evidence) forget(conflicts bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if clear(e.seals); conflicts {
		clear(e.conflicts)
	}
}
