package snapshot

import (
	"slices"
)

// Window bounds the blocks that one peer has been asked for and has not sent.
const Window = 16

// maxRepeats is how few blocks a peer must owe to be asked for one that another owes too.
const maxRepeats = 2

// Plan decides which block to ask a peer for next. Each peer gets more as it
// delivers, so the faster ones do more. It has no I/O, clock or lock.
type Plan struct {
	// ends is where each remaining level of the tree ends. A level begins once
	// the one above, which has its hashes, is stored.
	ends []uint64
	next uint64
	owed map[uint64]int // by how many peers
}

// NewPlan returns the Plan of a fetch that has nothing yet.
func NewPlan(m *Manifest) *Plan {
	return &Plan{ends: slices.Compact([]uint64{1, 1 + m.pages(), m.Blocks()}), owed: map[uint64]int{}}
}

// Take returns a block for a peer that owes those given. At the end of a level
// that is one which another peer owes, so a slow one holds nothing up.
func (p *Plan) Take(owes []uint64) (block uint64, ok bool) {
	if p.Finished() || len(owes) >= Window {
		return 0, false
	}
	for b, peers := range p.owed {
		if !slices.Contains(owes, b) && (!ok || peers < p.owed[block] || peers == p.owed[block] && b > block) {
			block, ok = b, true // the last that a peer would send
		}
	}
	switch {
	case ok && p.owed[block] == 0: // its peer has gone
	case p.next < p.ends[0]:
		block, p.next = p.next, p.next+1
	case !ok || len(owes) >= maxRepeats:
		return 0, false
	}
	p.owed[block]++
	return block, true
}

// Stored notes that a block is on disk, and reports whether that is news.
func (p *Plan) Stored(block uint64) bool {
	_, news := p.owed[block]
	if delete(p.owed, block); news && len(p.owed) == 0 && p.next == p.ends[0] {
		p.ends = p.ends[1:]
	}
	return news
}

// Abandon gives back what a peer owed.
func (p *Plan) Abandon(owes []uint64) {
	for _, block := range owes {
		if p.owed[block] > 0 {
			p.owed[block]--
		}
	}
}

// Finished reports whether every block is stored.
func (p *Plan) Finished() bool { return len(p.ends) == 0 }
