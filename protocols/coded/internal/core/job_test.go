package core

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/codeword"
	"github.com/foggara/foggara/protocols/coded/internal/pb"
)

// miscode has the first node sign parity that does not match its data, and then
// leave. It returns the payload, and the share of each other node.
func (w *world) miscode() (string, map[*node][]*pb.Piece) {
	origin, targets := w.nodes[0], w.targets(w.nodes[0])
	good := w.encode(3000, targets)
	pieces := slices.Clone(good.Payload.Pieces)
	for range good.Pieces {
		pieces = append(pieces, w.payload(good.PieceSize()))
	}
	require.NoError(w.t, origin.Publish(w.now, codeword.Commit(good.Shape, pieces, Names(targets)), targets))
	shares := w.takeShares(origin)
	w.cut(origin, w.nodes...)
	return string(good.Payload.Bytes()), shares
}

func TestANodeThatDecodesWrongParityGetsWhatTheOthersGot(t *testing.T) {
	w := newWorld(t, 1, 7)
	payload, shares := w.miscode()
	victim := w.nodes[1]
	w.cut(victim, w.nodes[2])
	for to, share := range shares {
		for _, piece := range share[:4] {
			w.carry(w.nodes[0], to, piece)
		}
	}
	w.run(basePatience - step)
	w.expect(0, payload, victim)
	for _, piece := range shares[victim][4:] {
		w.carry(w.nodes[0], victim, piece)
	}
	w.run(2 * time.Second)
	require.EqualValues(t, 1, victim.counts.Miscoded)
	require.Len(t, victim.got, 1)
	w.expect(1, payload, w.nodes[1:]...)
}

func TestNobodyDeliversWhatWrongParityDecodesTo(t *testing.T) {
	w := newWorld(t, 1, 7)
	_, shares := w.miscode()
	for _, to := range w.nodes[1:4] {
		for _, piece := range shares[to] {
			w.carry(w.nodes[0], to, piece)
		}
	}
	w.run(2 * time.Second)
	for _, n := range w.nodes[1:] {
		require.EqualValues(t, 1, n.counts.Miscoded)
		require.Empty(t, n.got)
	}
}
