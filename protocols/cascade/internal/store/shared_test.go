package store

import (
	"math"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/protocols/flow"
)

func TestBusyStoresShareTheBudgetAndIdleOnesGiveItBack(t *testing.T) {
	budget, batch := flow.NewBudget(flow.MinMemory), batchMaker(t)
	shared := NewShared(budget, nil)
	defer shared.Close()
	memTables := func(s *Store) uint64 { m := s.db.Metrics().MemTable; return m.Size + m.ZombieSize }
	stores := make([]*Store, 8)
	for i := range stores { // each has had more than its last share
		s, err := Open(vfs.NewMem(), "/db", shared)
		require.NoError(t, err)
		defer s.Close()
		for lsn := range uint64(40) {
			require.NoError(t, s.Append(batch(lsn, 1, 100_000), nil))
		}
		stores[i] = s
	}
	var held uint64
	for _, s := range stores {
		s.Tidy()
		held += memTables(s) + uint64(s.recent.size)
	}
	require.Less(t, held, uint64(budget.Size(flow.Stores)))

	for range idleTicks {
		for _, s := range stores {
			s.Tidy()
		}
	}
	require.Zero(t, budget.Used(flow.Stores))
	for _, s := range stores {
		all, err := s.Read(0, math.MaxInt)
		require.NoError(t, err)
		require.Len(t, all, 40)
		require.LessOrEqual(t, memTables(s), uint64(4*memTableSize))
	}
}
