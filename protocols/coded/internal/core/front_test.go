package core

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSharesAdvanceWithHalfOfTheRelaysAndEndAfterAStall(t *testing.T) {
	w := newWorld(t, 1, 5)
	origin, a, b := w.nodes[0], w.nodes[1], w.nodes[2]
	w.send(origin, 5000)
	drain := func(to *node) (pieces int) {
		for origin.NextPiece(w.now, origin.out[to]) != nil {
			pieces++
		}
		return pieces
	}
	require.Equal(t, 1, drain(a), "one relay does not run ahead")
	sent := 1
	for range 8 {
		drain(b)
		sent += drain(a)
	}
	require.Equal(t, 7, sent, "the last eighth is held back")

	w.now = origin.Tick(w.now)
	origin.Tick(w.now)
	require.Equal(t, 1, drain(a))
	require.Equal(t, 8, drain(w.nodes[3]))
}
