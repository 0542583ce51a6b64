package snapshot

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

// Peers deliver and leave at random, and one never delivers at all.
func TestPlanFinishesInOrderDespiteASilentPeer(t *testing.T) {
	for seed := range uint64(40) {
		rng := rand.New(rand.NewPCG(seed, 0))
		m := &Manifest{Size: []uint64{0, 1, 40 * ChunkSize, (fanout + 3) * ChunkSize}[seed%4]}
		p, owes, stored, repeats := NewPlan(m), make([][]uint64, 4), map[uint64]bool{}, 0
		for steps := 0; !p.Finished(); steps++ {
			require.Less(t, steps, 100_000, "seed %d", seed)
			peer := rng.IntN(len(owes))
			for block, ok := p.Take(owes[peer]); ok; block, ok = p.Take(owes[peer]) {
				require.True(t, block == 0 || stored[0] && (block <= m.pages() || stored[1] && stored[m.pages()]), "its hash is not there")
				owes[peer] = append(owes[peer], block)
			}
			require.LessOrEqual(t, len(owes[peer]), Window)
			switch {
			case peer == 0 || len(owes[peer]) == 0:
			case rng.IntN(200) == 0:
				p.Abandon(owes[peer])
				owes[peer] = nil
			default:
				block := owes[peer][0]
				require.Equal(t, !stored[block], p.Stored(block))
				if stored[block] {
					repeats++
				}
				stored[block], owes[peer] = true, owes[peer][1:]
			}
		}
		require.Len(t, stored, int(m.Blocks()))
		require.Less(t, repeats, 4*Window, "seed %d", seed)
	}
}
