package chain

import (
	"math"
	"slices"
	"sort"
)

const (
	// TermStride is the distance between the terms of one writer: the writer
	// at index i owns i+1, i+101, i+201... It is fixed, so adding a writer
	// changes nobody's terms.
	TermStride = 100
	// MaxLineage bounds the term starts of one history.
	MaxLineage = 4096
)

// Owner returns the index of the writer that owns a term.
func Owner(term uint64) int { return int((term - 1) % TermStride) }

// NextTerm returns the lowest term above after that the writer at index owns,
// or false if there is none.
func NextTerm(index int, after uint64) (uint64, bool) {
	term := after - after%TermStride + uint64(index) + 1
	if term <= after {
		term += TermStride
	}
	return term, term <= maxLSN
}

// Lineage is the term starts of one history, oldest first, each the parent of
// the next. Term 1 has no start, so the empty Lineage is a log in term 1. A
// Lineage is never changed in place.
type Lineage []*Seal

// Term returns the latest term.
func (l Lineage) Term() uint64 {
	if len(l) == 0 {
		return 1
	}
	return l[len(l)-1].Term
}

// TermAt returns the term of the record at an LSN above 0.
func (l Lineage) TermAt(lsn uint64) uint64 {
	return l[:sort.Search(len(l), func(i int) bool { return l[i].Last >= lsn })].Term()
}

// Span returns the positions between which a term's records lie: above after,
// and up to end. It is false for a term that has no place in this history.
func (l Lineage) Span(term uint64) (after, end uint64, ok bool) {
	upTo := l.UpTo(term)
	if upTo.Term() != term {
		return 0, 0, false
	}
	if len(upTo) > 0 {
		after = upTo[len(upTo)-1].Last
	}
	if len(upTo) < len(l) {
		return after, l[len(upTo)].Last, true
	}
	return after, math.MaxUint64, true
}

// UpTo returns the starts of the terms up to and including term.
func (l Lineage) UpTo(term uint64) Lineage {
	n := sort.Search(len(l), func(i int) bool { return l[i].Term > term })
	return l[:n:n]
}

// Admits reports whether a batch's seal lies within its term, and ends on the
// next term's digest if it is the term's last.
func (l Lineage) Admits(s *Seal) bool {
	after, end, ok := l.Span(s.Term)
	if !ok || s.First <= after || s.Last > end {
		return false
	}
	return s.Last < end || l[len(l.UpTo(s.Term))].Digest == s.Digest
}

// Extend returns the history that a term start continues, with that start at
// its end. Its ancestors come from known, the first that fits. It is false if
// one is missing or the result exceeds MaxLineage.
func Extend(start *Seal, known ...[]*Seal) (Lineage, bool) {
	byTerm := map[uint64][]*Seal{}
	for _, s := range slices.Concat(known...) {
		if s.Kind == KindStart {
			byTerm[s.Term] = append(byTerm[s.Term], s)
		}
	}
	l := Lineage{start}
	for s := start; s.Parent > 1; {
		i := slices.IndexFunc(byTerm[s.Parent], func(p *Seal) bool { return p.Last < s.Last })
		if i < 0 || len(l) == MaxLineage {
			return nil, false
		}
		s = byTerm[s.Parent][i]
		l = append(l, s)
	}
	slices.Reverse(l)
	return l, true
}

// Shared returns the LSN up to which two histories give each record the same
// term, at most limit.
func (l Lineage) Shared(other Lineage, limit uint64) uint64 {
	for len(l) > 0 && len(other) > 0 && l[0].Term == other[0].Term && l[0].Last == other[0].Last {
		l, other = l[1:], other[1:]
	}
	for _, rest := range []Lineage{l, other} {
		if len(rest) > 0 {
			limit = min(limit, rest[0].Last)
		}
	}
	return limit
}
