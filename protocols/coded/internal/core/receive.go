package core

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	libp2p "github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/codeword"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/coded/internal/pb"
)

// incoming is how far a peer has come in the share that it sends.
type incoming struct {
	number   uint64
	share    *pb.Place // nil before the first piece
	position int
	chain    codeword.Hash // of the piece at position
}

// Piece takes a piece from a peer. digest is the SHA-256 of its data, which the
// driver computes outside its lock. An error matches ErrInvalid.
func (c *Core) Piece(now time.Time, from peerstore.Key, piece *pb.Piece, digest codeword.Hash) error {
	return c.judge(c.piece(now, c.peer(from), piece, digest))
}

// Note takes a note from a peer. An error matches ErrInvalid.
func (c *Core) Note(now time.Time, from peerstore.Key, note *pb.Note) error {
	return c.judge(c.note(now, c.peer(from), note))
}

func (c *Core) judge(err error) error {
	if err == nil {
		return nil
	}
	c.counts.Invalid++
	return fmt.Errorf("%w: %w", ErrInvalid, err)
}

func (c *Core) piece(now time.Time, p *peer, piece *pb.Piece, digest codeword.Hash) error {
	if piece.Header != nil {
		delete(p.incoming, piece.Number)
		from, err := c.open(now, p, piece.Header)
		if err != nil {
			return err
		}
		if from != nil {
			if p.incoming[from.in.number] == from {
				delete(p.incoming, from.in.number)
			}
			from.in, p.incoming[piece.Number] = incoming{number: piece.Number}, from
		}
	}
	from := p.incoming[piece.Number]
	if from == nil {
		c.counts.PiecesUnused++
		return nil
	}
	m := from.message
	if len(piece.Data) != m.PieceSize() {
		return fmt.Errorf("a piece of %d bytes, where the header says %d", len(piece.Data), m.PieceSize())
	}
	if place := piece.Copy; place != nil {
		if !codeword.Proves(place.Proof, digest, int(place.Index), m.Pieces, m.PayloadRoot) {
			return errors.New("a copy is not part of the payload")
		}
		c.admit(now, m)
		c.keep(now, m, int(place.Index), piece.Data, digest)
		return nil
	}

	// A share comes from its relay, and only this node's own from the origin.
	relay := p.key
	if relay == m.origin.key {
		relay = c.set.Self
	}
	position, err := from.in.advance(m, relay, piece, digest)
	if err != nil {
		return err
	}
	if m.copiesOnly {
		c.counts.PiecesUnused++
		return nil
	}
	c.admit(now, m)
	if relay == c.set.Self && m.body != nil {
		c.forward(now, m, from.in, position, piece.Data)
	}
	c.keep(now, m, m.Index(int(from.in.share.Index), position), piece.Data, digest)
	return nil
}

// advance checks the next piece of a share, and returns its position.
func (in *incoming) advance(m *message, relay peerstore.Key, piece *pb.Piece, digest codeword.Hash) (int, error) {
	if len(piece.Next) != sha256.Size {
		return 0, errors.New("a piece lacks the chain hash of the next")
	}
	chain := codeword.Join(digest, codeword.Hash(piece.Next))
	if place := piece.Share; place != nil {
		if !codeword.Proves(place.Proof, codeword.Join(name(relay), chain), int(place.Index), m.Relays, m.SharesRoot) {
			return 0, errors.New("a share is not its relay's")
		}
		in.share, in.position, in.chain = &pb.Place{Index: place.Index, Proof: place.Proof}, 0, chain
	}
	if in.share == nil || in.position == m.ShareLength() || chain != in.chain {
		return 0, errors.New("a piece is not the next of its share")
	}
	in.position++
	in.chain = codeword.Hash(piece.Next)
	return in.position - 1, nil
}

// forward extends this node's share. It has one, however many the origin names it for.
func (c *Core) forward(now time.Time, m *message, in incoming, position int, data []byte) {
	if m.body.share == nil && position == 0 {
		m.body.share = &codeword.Share{Index: int(in.share.Index), Proof: in.share.Proof}
	}
	share := m.body.share
	if share == nil || share.Index != int(in.share.Index) || position != len(share.Pieces) {
		return
	}
	share.Pieces, share.Next = append(share.Pieces, data), append(share.Next, in.chain)
	for _, q := range c.queues {
		if to := m.contact(q.peer); !to.done && q.peer.key != m.origin.key {
			to.out.share = share
			q.addPieces(to)
		}
	}
	m.touched = now
}

// admit gives a body to a message whose first piece has come.
func (c *Core) admit(now time.Time, m *message) {
	if m.body == nil && !m.waiting {
		c.embody(now, m)
	}
}

func (c *Core) embody(now time.Time, m *message) bool {
	if !c.expects(m.origin) {
		if !m.unexpected {
			m.unexpected = true
			c.counts.Unexpected++
		}
		return false
	}
	b := &body{cost: c.cost(m.Shape, false)}
	if !c.store.take(now, m.origin, b.cost) {
		if !m.waiting {
			m.waiting = true
			c.counts.NoRoom++
		}
		return false
	}
	b.clearPieces(m.Shape)
	m.body, m.touched = b, now
	return true
}

func (c *Core) keep(now time.Time, m *message, index int, data []byte, digest codeword.Hash) {
	if !m.collecting() || m.body.pieces[index] != nil {
		c.counts.PiecesUnused++
		return
	}
	b := m.body
	if b.pieces[index] = data; index < m.Pieces {
		b.digests[index] = digest
	}
	m.touched = now
	m.repair.gained++
	c.counts.PiecesStored++
	if b.have++; b.have == m.Pieces {
		c.jobs = append(c.jobs, m)
		c.cfg.Wake()
	}
}

// open returns the peer's contact for a message, or nil if the message is
// refused for a reason that need not be the peer's fault.
func (c *Core) open(now time.Time, p *peer, wire *pb.Header) (*contact, error) {
	h, err := parseHeader(wire)
	if err != nil {
		return nil, err
	}
	id := h.ID(c.cfg.Network)
	m := c.store.byID[id]
	if m == nil {
		if m, err = c.learn(now, id, h); m == nil {
			return nil, err
		}
	}
	from := m.contact(p)
	from.out.knows = true
	from.done = from.done || p.key == m.origin.key
	return from, nil
}

func (c *Core) learn(now time.Time, id codeword.Hash, h *header) (*message, error) {
	nodeKey, err := crypto.UnmarshalPublicKey(h.NodeKey)
	if err != nil {
		return nil, fmt.Errorf("a header's node key: %w", err)
	}
	node, err := libp2p.IDFromPublicKey(nodeKey)
	if err != nil {
		return nil, fmt.Errorf("a header's node key: %w", err)
	}
	key, ok := c.set.Speaker(node)
	if !ok || name(key) != h.Origin {
		c.counts.UnknownOrigin++
		return nil, nil
	}
	o := c.store.origin(key)
	if key == c.set.Self || o.history.covers(h.Run, h.Sequence) {
		c.counts.Old++
		return nil, nil
	}
	if valid, err := nodeKey.Verify(h.SignedBytes(c.cfg.Network), h.Signature); err != nil || !valid {
		return nil, errors.New("a header's signature does not verify")
	}
	if h.Size > c.cfg.MaxPayload {
		c.counts.TooLarge++
		c.oversize = Oversize{now, key, h.Size}
		return nil, nil
	}
	// The key is outside the signature, so a relay could pad its encoding.
	if h.NodeKey, err = crypto.MarshalPublicKey(nodeKey); err != nil {
		return nil, err
	}
	m := c.store.add(now, o, id, h)
	if m == nil {
		return nil, nil
	}
	if m.copiesOnly = m.Relays > 0 && c.tooFew(m.Relays); m.copiesOnly {
		c.counts.TooFewRelays++
	}
	m.repair.due = now.Add(patience(m.Shape))
	c.cfg.Wake()
	return m, nil
}

func (c *Core) note(now time.Time, p *peer, note *pb.Note) (err error) {
	var from *contact
	switch kind := note.Kind.(type) {
	case *pb.Note_Want:
		return c.want(p, kind.Want)
	case *pb.Note_Done:
		from, err = c.open(now, p, kind.Done)
	case *pb.Note_DoneId:
		from, err = c.contact(p, kind.DoneId)
	}
	if from == nil {
		return err
	}
	if m := from.message; from.out.share != nil && m.body.front != nil {
		if m.body.front.relays--; m.body.front.advance() {
			c.resume(m)
		}
	}
	from.done = true
	from.out.stop()
	return nil
}

func (c *Core) want(p *peer, want *pb.Want) error {
	from, err := c.contact(p, want.Id)
	if from == nil {
		return err
	}
	m := from.message
	if len(want.Pieces) != bitsLength(m.Pieces) {
		return fmt.Errorf("a Want of %d bytes for %d pieces", len(want.Pieces), m.Pieces)
	}
	if p.queue != nil && m.body != nil && m.body.payload != nil {
		// Each that is asked starts elsewhere, so that several add up.
		from.done, from.out.wanted, from.out.copyAt = false, want.Pieces, c.rand.IntN(m.Pieces)
		p.queue.addPieces(from)
	}
	return nil
}

// contact returns nil for a message that is not kept.
func (c *Core) contact(p *peer, id []byte) (*contact, error) {
	if len(id) != sha256.Size {
		return nil, errors.New("a message ID of the wrong length")
	}
	m := c.store.byID[codeword.Hash(id)]
	if m == nil {
		return nil, nil
	}
	from := m.contact(p)
	from.out.knows = true
	return from, nil
}
