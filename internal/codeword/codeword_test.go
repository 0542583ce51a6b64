package codeword

import (
	"crypto/sha256"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// counting returns a payload whose byte i is i modulo 251.
func counting(size int) []byte {
	payload := make([]byte, size)
	for i := range payload {
		payload[i] = byte(i % 251)
	}
	return payload
}

func encode(t testing.TB, shape Shape) *Codeword {
	word, err := Encode(shape, counting(shape.Size), make([]Hash, shape.Relays))
	require.NoError(t, err)
	return word
}

func piecesOf(word *Codeword) [][]byte {
	pieces := make([][]byte, word.Total())
	for i, share := range word.Shares {
		for position, piece := range share.Pieces {
			pieces[word.Index(i, position)] = piece
		}
	}
	return pieces
}

// decodeFrom hashes the pieces at indexes as a receiver does, and decodes them.
func decodeFrom(word *Codeword, all [][]byte, indexes []int) (*Payload, error) {
	pieces, digests := make([][]byte, word.Total()), make([]Hash, word.Pieces)
	for _, i := range indexes {
		digest := sha256.Sum256(all[i])
		if pieces[i] = all[i]; i < word.Pieces {
			digests[i] = digest
		}
	}
	return Decode(word.Shape, word.Payload.Tree.Root(), pieces, digests)
}

func TestAnyHalfOfThePiecesRebuildsThePayload(t *testing.T) {
	for seed := range uint64(60) {
		r := rand.New(rand.NewPCG(seed, 0))
		relays := 1 + r.IntN(40)
		word := encode(t, Shape{r.IntN(50_000), relays, relays * (1 + r.IntN(8))})
		payload, err := decodeFrom(word, piecesOf(word), r.Perm(word.Total())[:word.Pieces])
		require.NoError(t, err, "seed %d", seed)
		require.Equal(t, counting(word.Size), payload.Bytes(), "seed %d", seed)
	}
}

func TestWrongParityGivesNoPayload(t *testing.T) {
	word := encode(t, Shape{1000, 2, 4})
	pieces := piecesOf(word)
	pieces[7] = slices.Repeat([]byte{1}, word.PieceSize())
	_, err := decodeFrom(word, pieces, []int{0, 1, 2, 7})
	require.ErrorIs(t, err, ErrMiscoded)
}
