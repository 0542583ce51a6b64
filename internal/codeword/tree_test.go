package codeword

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAProofHoldsForItsOwnLeafAndPlaceOnly(t *testing.T) {
	var leaves []Hash
	for count := 1; count <= 20; count++ {
		leaves = append(leaves, Hash{byte(count)})
		tree := NewTree(leaves)
		for i, leaf := range leaves {
			proof := tree.Proof(i)
			for at := -1; at <= count; at++ {
				require.Equal(t, at == i, Proves(proof, leaf, at, count, tree.Root()))
			}
			require.False(t, Proves(proof, Hash{}, i, count, tree.Root()))
			require.False(t, Proves(append(proof, 0), leaf, i, count, tree.Root()))
			require.False(t, count > 1 && Proves(proof[1:], leaf, i, count, tree.Root()))
		}
	}
}
