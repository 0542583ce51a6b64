// Package codeword turns a payload into pieces that can each be checked alone,
// and back. Everything that it computes, but for Plan, is wire format.
package codeword

import (
	"errors"
	"fmt"
)

const (
	// MaxSize is the largest payload that a header can name.
	MaxSize = 128 << 20
	// MaxPieces bounds the data pieces of one payload.
	MaxPieces = 8192
	// MaxPieceSize bounds what a node must buffer before it can check anything.
	MaxPieceSize = 256 << 10
	// PieceOverhead is the memory of a piece's slices and hashes.
	PieceOverhead = 192

	// pieceUnit is the block of the Leopard code.
	pieceUnit = 64
	// smallCode is the most data pieces of the 8-bit code, whose tables are small.
	smallCode = 128
)

// What Plan aims for.
const (
	// Copies are faster while all but the first take less time than another hop.
	minCodedSize   = 16 << 10
	minCopiedBytes = 512 << 10
	copySize       = 64 << 10
	// A relay forwards whole pieces, so its last adds one part in this many to
	// the time. Small pieces cost more in hashes and framing than they save.
	mostPerShare   = 16
	fewestPerShare = 8
	smallestPiece  = 2 << 10
)

// ErrShape means that a header's numbers do not describe a codeword.
var ErrShape = errors.New("impossible shape")

// Shape is how a payload is cut.
type Shape struct {
	Size int
	// Relays is the number of shares. With none there is no parity either.
	Relays int
	// Pieces counts the data pieces.
	Pieces int
}

// Plan chooses the fastest shape for a payload and so many possible relays.
func Plan(size, relays int) Shape {
	if relays < 2 || size < minCodedSize || int64(size)*int64(relays-1) < minCopiedBytes {
		return Shape{Size: size, Pieces: max(divideUp(size, copySize), 1)}
	}
	each := min(size/(relays*smallestPiece), mostPerShare, MaxPieces/relays)
	if !NeedsTables(relays) {
		each = min(each, smallCode/relays)
	}
	each = max(each, divideUp(size, relays*MaxPieceSize))
	return Shape{size, relays, each * relays}
}

// NeedsTables reports whether Plan uses the 16-bit code for ordinary payloads.
func NeedsTables(relays int) bool { return relays*fewestPerShare > smallCode }

// Check refuses a shape that no origin may use.
func (s Shape) Check() error {
	if s.Size < 0 || s.Size > MaxSize || s.Pieces < 1 || s.Pieces > MaxPieces ||
		s.Relays < 0 || s.Relays > 0 && s.Pieces%s.Relays != 0 || s.PieceSize() > MaxPieceSize {
		return fmt.Errorf("%w: %d bytes in %d pieces for %d relays", ErrShape, s.Size, s.Pieces, s.Relays)
	}
	return nil
}

// PieceSize is the length of every piece.
func (s Shape) PieceSize() int {
	return max(divideUp(s.Size, s.Pieces*pieceUnit), 1) * pieceUnit
}

// Total counts the data and parity pieces.
func (s Shape) Total() int {
	if s.Relays == 0 {
		return s.Pieces
	}
	return 2 * s.Pieces
}

// ShareLength counts the pieces of one share.
func (s Shape) ShareLength() int {
	if s.Relays == 0 {
		return 0
	}
	return s.Total() / s.Relays
}

// Index is the piece at a position of a share. A share's first half is data.
func (s Shape) Index(share, position int) int { return share + position*s.Relays }

func divideUp(a, b int) int { return (a + b - 1) / b }
