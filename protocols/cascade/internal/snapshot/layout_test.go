package snapshot

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBlocksFillTheFileWithoutOverlap(t *testing.T) {
	for _, size := range []uint64{0, 1, ChunkSize, fanout * ChunkSize, fanout*ChunkSize + 1, 3*fanout*ChunkSize - 1} {
		m, ends, state := &Manifest{Size: size}, map[uint64]uint64{}, uint64(0)
		for block := range m.Blocks() {
			at, size, _ := m.locate(block)
			ends[at], state = at+size, state+m.StateBytes(block)
		}
		end := uint64(headerSize)
		for _, at := range slices.Sorted(maps.Keys(ends)) {
			require.LessOrEqual(t, end, at)
			end = ends[at]
		}
		require.Equal(t, []uint64{size, end, m.Blocks()}, []uint64{state, m.FileSize(), uint64(len(ends))})
	}
	_, root, _ := (&Manifest{Size: MaxSize}).locate(0)
	require.EqualValues(t, 1<<40, MaxSize)
	require.EqualValues(t, pageSize, root)
}
