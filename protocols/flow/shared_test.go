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

func TestWhatOthersForceLeavesAQueueItsOverdraft(t *testing.T) {
	b, large := NewBudget(1<<20), make([]byte, 1<<20)
	b.Open(Queues).Force(10 << 20)
	first, second := PrepareWriter(WriterConfig{Budget: b}), PrepareWriter(WriterConfig{Budget: b})
	require.NoError(t, first.TrySend(large))
	require.ErrorIs(t, second.TrySend(large), ErrCapacity)
	require.NoError(t, first.Close())
	require.NoError(t, second.TrySend(large))
	require.NoError(t, second.Close())
	require.Equal(t, 10<<20, b.Used(Queues))
}
