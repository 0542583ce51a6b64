package core

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/protocols/coded/internal/pb"
)

func TestOriginsAreServedInTurn(t *testing.T) {
	w := newWorld(t, 1, 4)
	busy, quiet, relay := w.nodes[0], w.nodes[1], w.nodes[2]
	for _, origin := range []*node{busy, busy, busy, busy, busy, quiet} {
		w.send(origin, 5000)
		for _, piece := range w.takeShares(origin)[relay] {
			w.carry(origin, relay, piece)
		}
	}
	var numbers []uint64
	for range 18 {
		numbers = append(numbers, relay.NextPiece(w.now, relay.out[w.nodes[3]]).Number)
	}
	require.Equal(t, []uint64{1, 6, 1, 6, 1, 6, 1, 6, 1, 6, 1, 6, 1, 6, 1, 6, 2, 2}, numbers)
}

func TestNothingMoreGoesToAPeerThatIsDone(t *testing.T) {
	w := newWorld(t, 1, 4)
	origin, peer := w.nodes[0], w.nodes[1]
	w.send(origin, 5000)
	first := origin.NextPiece(w.now, origin.out[peer])
	require.NoError(t, w.hand(peer, origin, &pb.Note{Kind: &pb.Note_Done{Done: first.Header}}))
	require.Nil(t, origin.NextPiece(w.now, origin.out[peer]))
	require.NotNil(t, origin.NextPiece(w.now, origin.out[w.nodes[2]]))
}
