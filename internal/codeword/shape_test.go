package codeword

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEveryPlanIsAShapeThatPeersAccept(t *testing.T) {
	for _, size := range []int{0, 1, 16<<10 - 1, 16 << 10, 100_001, 1 << 20, 16 << 20, MaxSize - 1, MaxSize} {
		for relays := range 4096 {
			shape := Plan(size, relays)
			require.NoError(t, shape.Check())
			require.GreaterOrEqual(t, shape.Pieces*shape.PieceSize(), size)
			require.Contains(t, []int{0, relays}, shape.Relays)
		}
	}
}

func TestSmallPayloadsAndSmallSetsGetCopies(t *testing.T) {
	require.Zero(t, Plan(8<<10, 1000).Relays)
	require.Zero(t, Plan(100<<10, 3).Relays)
	require.Zero(t, Plan(16<<20, 1).Relays)
	require.Equal(t, 3, Plan(1<<20, 3).Relays)
}

func TestImpossibleShapesAreRefused(t *testing.T) {
	for _, shape := range []Shape{{1, 0, 0}, {1, 2, 3}, {1, 2, 1}, {1, 1, MaxPieces + 1}, {MaxSize + 1, 0, MaxPieces}, {MaxPieceSize + 1, 0, 1}, {-1, 0, 1}, {1, -1, 1}} {
		require.ErrorIs(t, shape.Check(), ErrShape, "%+v", shape)
	}
}
