package core

import "github.com/foggara/foggara/internal/codeword"

// front keeps an origin's shares level. Left alone, near relays would take their
// parity while far ones still wait for data. Half of the relays move it on,
// since half of the shares are enough, so slow or hostile ones cannot hold it.
type front struct {
	open    int   // the positions that may be sent
	reached []int // how many relays have been sent each position
	relays  int   // that are not done
	// lead is how far a share may run ahead. Positions from reserve on wait for
	// a stall: they are needed only if nearly half of the relays fail.
	lead, reserve int
}

func newFront(shape codeword.Shape) *front {
	length := shape.ShareLength()
	f := &front{reached: make([]int, length), relays: shape.Relays, lead: max(length/16, 1), reserve: length}
	if length > 2 {
		f.reserve -= max(length/8, 1)
	}
	f.open = min(f.lead, f.reserve)
	return f
}

// advance reports whether more positions have opened.
func (f *front) advance() bool {
	before := f.open
	for f.open < f.reserve && 2*f.reached[f.open-f.lead] >= f.relays {
		f.open++
	}
	return f.open > before
}

func (f *front) holdsBack() bool { return f != nil && f.open < len(f.reached) && f.relays > 0 }
