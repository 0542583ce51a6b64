package core

import (
	"cmp"
	"time"

	"github.com/foggara/foggara/internal/codeword"
	"github.com/foggara/foggara/peerstore"
)

// idleTime is how long a message must lie still before its memory may go to another.
const idleTime = 5 * time.Second

// message is a verified header, and what this node and its peers have of it.
// It outlives its body, which is what takes memory.
type message struct {
	*header
	id     codeword.Hash
	number uint64 // its name on this node's streams
	origin *origin

	born, touched time.Time
	body          *body
	contacts      map[*peer]*contact
	repair        repair

	own, delivered bool
	unexpected     bool
	waiting        bool // for memory: only a review gives it a body
	copiesOnly     bool // its shares are not to be used
}

// body is a message's pieces.
type body struct {
	cost int

	// While it is not whole.
	pieces  [][]byte
	digests []codeword.Hash // of the data pieces
	have    int

	payload *codeword.Payload
	// share is what this node forwards, as far as it has come.
	share *codeword.Share
	// targets is set at the origin: each one's share, or nil for copies.
	targets map[peerstore.Key]*codeword.Share
	front   *front // nil without shares
}

// contact is what has passed between this node and one peer about one message.
type contact struct {
	message *message
	done    bool // it says that it has the payload
	asked   bool // for copies, since all who are done were last asked
	in      incoming
	out     outgoing
}

func (m *message) contact(p *peer) *contact {
	c := m.contacts[p]
	if c == nil {
		c = &contact{message: m}
		m.contacts[p] = c
	}
	return c
}

func (m *message) compare(other *message) int {
	return cmp.Or(cmp.Compare(m.Run, other.Run), cmp.Compare(m.Sequence, other.Sequence))
}

// collecting reports whether another piece would be of use.
func (m *message) collecting() bool {
	return m.body != nil && !m.delivered && m.body.have < m.Pieces
}

// spare reports whether a message can lose its body at little cost: it has
// stalled, or two thirds of the peers have it. A few that never say so cannot
// keep the memory taken.
func (m *message) spare(now time.Time) bool {
	if now.Sub(m.touched) >= max(idleTime, 3*patience(m.Shape)) {
		return true
	}
	done := 0
	for _, c := range m.contacts {
		if c.done {
			done++
		}
	}
	peers := len(m.contacts)
	if m.body != nil {
		peers = max(peers, len(m.body.targets))
	}
	return m.delivered && 3*done >= 2*peers
}

func (b *body) clearPieces(shape codeword.Shape) {
	b.pieces, b.digests, b.have = make([][]byte, shape.Total()), make([]codeword.Hash, shape.Pieces), 0
}

// bits is a set of data pieces, in the form that a Want has.
type bits []byte

func bitsLength(pieces int) int { return (pieces + 7) / 8 }

func (b bits) has(i int) bool { return b[i/8]>>(i%8)&1 == 1 }
func (b bits) flip(i int)     { b[i/8] ^= 1 << (i % 8) }
