package codeword

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/klauspost/reedsolomon"
)

// ErrMiscoded means that pieces which the origin signed do not give the payload that it signed.
var ErrMiscoded = errors.New("the origin encoded its payload wrongly")

// Payload is a whole payload, as its data pieces. It never changes.
type Payload struct {
	Size   int
	Pieces [][]byte
	Tree   Tree
}

// Bytes returns the payload in new memory.
func (p *Payload) Bytes() []byte { return bytes.Join(p.Pieces, nil)[:p.Size] }

// Memory is about what the payload takes, with its hashes.
func (p *Payload) Memory() int { return len(p.Pieces) * (len(p.Pieces[0]) + PieceOverhead) }

// Share is the pieces that one relay forwards, or the first of them.
type Share struct {
	Index  int
	Proof  []byte
	Pieces [][]byte
	// Next holds, for each piece, the chain hash of the one after it.
	Next []Hash
}

// Codeword is a payload with a share for each relay.
type Codeword struct {
	Shape
	Payload    *Payload
	Shares     []Share
	SharesRoot Hash
}

// Encode copies payload into a codeword, with a share for each relay's name.
func Encode(shape Shape, payload []byte, relays []Hash) (*Codeword, error) {
	size, pieces := shape.PieceSize(), make([][]byte, shape.Total())
	// Parity has memory of its own, so that a holder of the payload does not keep it.
	data, parity := make([]byte, shape.Pieces*size), make([]byte, (len(pieces)-shape.Pieces)*size)
	copy(data, payload)
	for i := range pieces {
		if i == shape.Pieces {
			data = parity
		}
		pieces[i], data = data[:size:size], data[size:]
	}
	if shape.Relays > 0 {
		code, err := codeFor(shape.Pieces)
		if err == nil {
			err = code.Encode(pieces)
		}
		if err != nil {
			return nil, fmt.Errorf("encoding: %w", err)
		}
	}
	return Commit(shape, pieces, relays), nil
}

// Commit hashes data and parity pieces as they are, and deals them out to relays.
func Commit(shape Shape, pieces [][]byte, relays []Hash) *Codeword {
	digests := make([]Hash, len(pieces))
	for i, piece := range pieces {
		digests[i] = sha256.Sum256(piece)
	}
	c := &Codeword{Shape: shape, Payload: &Payload{shape.Size, pieces[:shape.Pieces], NewTree(digests[:shape.Pieces])}}
	if shape.Relays == 0 {
		return c
	}
	c.Shares = make([]Share, shape.Relays)
	leaves, length := make([]Hash, shape.Relays), shape.ShareLength()
	for i := range c.Shares {
		share := Share{Index: i, Pieces: make([][]byte, length), Next: make([]Hash, length)}
		var chain Hash
		for position := length - 1; position >= 0; position-- {
			index := shape.Index(i, position)
			share.Pieces[position], share.Next[position] = pieces[index], chain
			chain = Join(digests[index], chain)
		}
		c.Shares[i], leaves[i] = share, Join(relays[i], chain)
	}
	tree := NewTree(leaves)
	for i := range c.Shares {
		c.Shares[i].Proof = tree.Proof(i)
	}
	c.SharesRoot = tree.Root()
	return c
}

// Decode rebuilds the payload under root from half of its pieces, the others
// being nil. digests has those of the data pieces that are there. It fills in
// both slices, and changes no piece.
func Decode(shape Shape, root Hash, pieces [][]byte, digests []Hash) (*Payload, error) {
	var missing []int
	for i, piece := range pieces[:shape.Pieces] {
		if piece == nil {
			missing = append(missing, i)
		}
	}
	if len(missing) > 0 {
		code, err := codeFor(shape.Pieces)
		if err == nil {
			err = code.ReconstructData(pieces)
		}
		if err != nil {
			return nil, fmt.Errorf("decoding: %w", err)
		}
	}
	for _, i := range missing {
		digests[i] = sha256.Sum256(pieces[i])
	}
	clear(pieces[shape.Pieces:])
	tree := NewTree(digests)
	if tree.Root() != root {
		return nil, ErrMiscoded
	}
	return &Payload{shape.Size, pieces[:shape.Pieces], tree}, nil
}

// BuildTables does the work that the first use of the 16-bit code would wait
// for: about 200 ms and 75 MiB, once in a process.
func BuildTables() { _, _ = codeFor(smallCode + 1) }

type code struct {
	reedsolomon.Encoder
	pieces int
}

// lastCode is kept for its scratch memory, since the next payload is usually cut alike.
var lastCode atomic.Pointer[code]

func codeFor(pieces int) (*code, error) {
	if last := lastCode.Load(); last != nil && last.pieces == pieces {
		return last, nil
	}
	field := reedsolomon.WithLeopardGF(true)
	if pieces > smallCode {
		field = reedsolomon.WithLeopardGF16(true)
	}
	encoder, err := reedsolomon.New(pieces, pieces, field, reedsolomon.WithInversionCache(false))
	if err != nil {
		return nil, err
	}
	c := &code{encoder, pieces}
	lastCode.Store(c)
	return c, nil
}
