package core

import (
	"slices"
	"time"

	"github.com/foggara/foggara/internal/codeword"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/coded/internal/pb"
)

// maxCopies is how many times over a peer may have a payload copied to it: once,
// once more after pieces that decoded wrongly, and once for Wants that cross copies.
const maxCopies = 3

// peer is another validator.
type peer struct {
	key      peerstore.Key
	queue    *Queue              // nil while nothing can be sent to it
	incoming map[uint64]*contact // by the numbers that it gave to messages
}

// Queue is what waits for one peer, from Connect until Disconnect.
type Queue struct {
	peer                 *peer
	onPiece, onNote      func()
	withPieces, toBeTold []*contact
	served               map[*origin]uint64 // the last turn of each
	turns                uint64
}

// outgoing is what a contact has been sent from the current Queue, and is owed.
type outgoing struct {
	opened bool // it has the header and the number
	knows  bool // it has shown that it has the header

	share *codeword.Share
	sent  int

	wanted         bits
	copyAt, copied int

	queued, noted bool // it is in withPieces, in toBeTold
	tell, want    bool
}

func (o *outgoing) stop() { o.share, o.wanted = nil, nil }

func (c *Core) peer(key peerstore.Key) *peer {
	p := c.peers[key]
	if p == nil {
		p = &peer{key: key, incoming: map[uint64]*contact{}}
		c.peers[key] = p
	}
	return p
}

func (p *peer) forget(c *contact) {
	if p.incoming[c.in.number] == c {
		delete(p.incoming, c.in.number)
	}
	is := func(other *contact) bool { return other == c }
	if p.queue != nil && c.out.queued {
		p.queue.withPieces = slices.DeleteFunc(p.queue.withPieces, is)
	}
	if p.queue != nil && c.out.noted {
		p.queue.toBeTold = slices.DeleteFunc(p.queue.toBeTold, is)
	}
}

// Connect starts afresh with a peer, which may have lost anything sent before.
// onPiece and onNote say that NextPiece and NextNote have something, and must not block.
func (c *Core) Connect(now time.Time, key peerstore.Key, onPiece, onNote func()) *Queue {
	p := c.peer(key)
	c.Disconnect(p.queue)
	p.queue = &Queue{peer: p, onPiece: onPiece, onNote: onNote, served: map[*origin]uint64{}}
	c.queues = append(c.queues, p.queue)
	for m := range c.store.all() {
		if contact := m.contacts[p]; contact != nil {
			contact.out, contact.asked = outgoing{}, false
		}
		if m.body != nil {
			c.offer(now, m, p.queue)
		}
	}
	return p.queue
}

// Disconnect ends a Queue, unless it has ended.
func (c *Core) Disconnect(q *Queue) {
	if q != nil && q.peer.queue == q {
		q.peer.queue, q.withPieces, q.toBeTold = nil, nil, nil
		c.queues = slices.DeleteFunc(c.queues, func(other *Queue) bool { return other == q })
	}
}

// offer queues what a peer is owed of a message that has a body. Pieces of one
// that has long been whole are not pushed: the peer most likely has it.
func (c *Core) offer(now time.Time, m *message, q *Queue) {
	to := m.contact(q.peer)
	share, target := m.body.targets[q.peer.key]
	if !m.own {
		share, target = m.body.share, m.body.share != nil && q.peer.key != m.origin.key
	}
	push := target && !to.done && (!m.delivered || now.Sub(m.born) < idleTime)
	if push {
		if to.out.share = share; share == nil {
			to.out.wanted = slices.Repeat(bits{0xff}, bitsLength(m.Pieces))
		}
		q.addPieces(to)
	}
	// A header from the origin says as much as a note.
	if m.delivered && (!push || !m.own) {
		to.out.tell = true
		q.addNote(to)
	}
}

func (q *Queue) addPieces(to *contact) {
	if !to.out.queued {
		to.out.queued, q.withPieces = true, append(q.withPieces, to)
		q.onPiece()
	}
}

func (q *Queue) addNote(to *contact) {
	if !to.out.noted {
		to.out.noted, q.toBeTold = true, append(q.toBeTold, to)
		q.onNote()
	}
}

// NextPiece returns what to send now, or nil. Origins take turns, and each
// origin's older messages go first.
func (c *Core) NextPiece(now time.Time, q *Queue) *pb.Piece {
	for len(q.withPieces) > 0 {
		at := 0
		for i, other := range q.withPieces {
			m, best := other.message, q.withPieces[at].message
			if q.served[m.origin] < q.served[best.origin] || m.origin == best.origin && m.compare(best) < 0 {
				at = i
			}
		}
		to := q.withPieces[at]
		m, piece := to.message, to.nextPiece()
		if piece == nil {
			to.out.queued, q.withPieces = false, slices.Delete(q.withPieces, at, at+1)
			continue
		}
		if piece.Number = m.number; !to.out.opened {
			to.out.opened, piece.Header = true, m.Wire()
		}
		if piece.Copy != nil {
			c.counts.CopiesSent++
		} else {
			c.counts.PiecesSent++
			if f := m.body.front; f != nil {
				if f.reached[to.out.sent-1]++; f.advance() {
					c.resume(m)
				}
			}
		}
		q.turns++
		q.served[m.origin], m.touched = q.turns, now
		return piece
	}
	return nil
}

// resume queues the shares that m's front has held back.
func (c *Core) resume(m *message) {
	for _, q := range c.queues {
		if to := m.contacts[q.peer]; to != nil && to.out.share != nil {
			q.addPieces(to)
		}
	}
}

func (to *contact) nextPiece() *pb.Piece {
	m, out := to.message, &to.out
	for tried := 0; out.wanted != nil && tried < m.Pieces && out.copied < maxCopies*m.Pieces; tried++ {
		i := out.copyAt
		if out.copyAt = (i + 1) % m.Pieces; out.wanted.has(i) {
			out.wanted.flip(i)
			out.copied++
			payload := m.body.payload
			return &pb.Piece{Data: payload.Pieces[i], Copy: &pb.Place{Index: uint32(i), Proof: payload.Tree.Proof(i)}}
		}
	}
	out.wanted = nil
	if out.share == nil || out.sent == len(out.share.Pieces) || m.body.front != nil && out.sent >= m.body.front.open {
		return nil
	}
	piece := &pb.Piece{Data: out.share.Pieces[out.sent], Next: out.share.Next[out.sent][:]}
	if out.sent == 0 {
		piece.Share = &pb.Place{Index: uint32(out.share.Index), Proof: out.share.Proof}
	}
	out.sent++
	return piece
}

// NextNote returns what to tell the peer now, or nil.
func (c *Core) NextNote(q *Queue) *pb.Note {
	for len(q.toBeTold) > 0 {
		to := q.toBeTold[0]
		q.toBeTold[0], q.toBeTold = nil, q.toBeTold[1:]
		m, tell, want := to.message, to.out.tell, to.out.want
		to.out.noted, to.out.tell, to.out.want = false, false, false
		switch {
		case tell && to.out.knows:
			return &pb.Note{Kind: &pb.Note_DoneId{DoneId: m.id[:]}}
		case tell:
			return &pb.Note{Kind: &pb.Note_Done{Done: m.Wire()}}
		case want && m.collecting():
			return &pb.Note{Kind: &pb.Note_Want{Want: &pb.Want{Id: m.id[:], Pieces: m.missing()}}}
		}
	}
	return nil
}
