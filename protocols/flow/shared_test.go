package flow

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSharedDataCountsOnceUntilItsLastQueueEnds(t *testing.T) {
	b, shared := NewBudget(MinMemory), Share(make([]byte, 4<<20))
	var writers []*Writer
	for range 100 {
		w := PrepareWriter(WriterConfig{Budget: b})
		require.NoError(t, w.TrySendShared(shared))
		writers = append(writers, w)
	}
	for i, w := range writers {
		require.Equal(t, 4<<20+(100-i)*minShare, b.Used(Queues))
		require.NoError(t, w.Close())
	}
	require.Zero(t, b.Used(Queues))
}
