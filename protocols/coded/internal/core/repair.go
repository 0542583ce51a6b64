package core

import (
	"slices"
	"time"

	"github.com/foggara/foggara/internal/codeword"
)

const (
	basePatience = 300 * time.Millisecond
	// slowLink is the rate, in bytes a second, that is not taken for a stall.
	slowLink = 1 << 20
)

// repair is how a message that is not whole has fared.
type repair struct {
	due      time.Time // of the next review
	gained   int       // pieces since the last one
	thriving bool      // the last one found enough of them
	rounds   int       // of asking
}

// patience is the time between reviews. Shares advance together, so it covers
// one piece from every relay.
func patience(shape codeword.Shape) time.Duration {
	return basePatience + time.Duration(max(shape.Relays, 1)*shape.PieceSize())*time.Second/(2*slowLink)
}

// review asks for copies, unless pieces come fast enough. A trickle does not
// count, or a liar could stall a node until the honest ones have forgotten.
func (c *Core) review(now time.Time, m *message, queued bool) {
	r, wait := &m.repair, patience(m.Shape)
	rate := float64(r.gained) / wait.Seconds()
	r.due, r.gained = now.Add(wait), 0
	r.thriving = m.body != nil &&
		(rate*Retention.Seconds()/3 >= float64(m.Pieces-m.body.have) || rate*float64(m.PieceSize()) >= slowLink)
	if r.thriving || queued {
		return
	}
	holders := c.holders(m)
	if len(holders) == 0 || m.body == nil && !c.embody(now, m) {
		return
	}
	// Twice as many each time, so that liars cost few rounds however many they are.
	for _, q := range holders[:min(1<<min(r.rounds, 8), len(holders))] {
		to := m.contacts[q.peer]
		to.asked, to.out.want = true, true
		q.addNote(to)
	}
	r.rounds++
}

// holders returns the peers that are done and have not been asked, or else all
// that are done. The origin comes last, since its uplink is the busiest.
func (c *Core) holders(m *message) []*Queue {
	var fresh, asked []*Queue
	for _, q := range c.queues {
		switch from := m.contacts[q.peer]; {
		case from == nil || !from.done:
		case from.asked:
			asked = append(asked, q)
		default:
			fresh = append(fresh, q)
		}
	}
	if len(fresh) == 0 {
		fresh = asked
		for _, q := range fresh {
			m.contacts[q.peer].asked = false
		}
	}
	c.rand.Shuffle(len(fresh), func(i, j int) { fresh[i], fresh[j] = fresh[j], fresh[i] })
	if i := slices.IndexFunc(fresh, func(q *Queue) bool { return q.peer.key == m.origin.key }); i >= 0 {
		fresh[i], fresh[len(fresh)-1] = fresh[len(fresh)-1], fresh[i]
	}
	return fresh
}

// missing names just enough data pieces to make the message whole.
func (m *message) missing() bits {
	wanted := make(bits, bitsLength(m.Pieces))
	for i, need := 0, m.Pieces-m.body.have; need > 0; i++ {
		if m.body.pieces[i] == nil {
			wanted.flip(i)
			need--
		}
	}
	return wanted
}
