package flow

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEveryAccountKeepsItsShareAndThePoolItsBound(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		b := NewBudget(MinMemory)
		accounts := make([]*Account, 1+random.IntN(200))
		for i := range accounts {
			accounts[i] = b.Open(Stores)
		}
		for range 5000 {
			a := accounts[random.IntN(len(accounts))]
			n := random.IntN(1 << random.IntN(23))
			if random.IntN(4) == 0 {
				a.Give(min(n, a.held))
			} else if within := a.held+n <= a.Share(); !a.TryTake(n) {
				require.False(t, within, "seed %d", seed)
			}
			require.LessOrEqual(t, b.Used(Stores), b.Size(Stores), "seed %d", seed)
		}
		for _, a := range accounts {
			a.Close()
			a.Force(1)
		}
		require.Zero(t, b.Used(Stores))
		require.Zero(t, b.pools[Stores].lent)
	}
}

func TestThePoolHoldsWhileAccountsOpenOneByOne(t *testing.T) {
	b := NewBudget(MinMemory)
	for n := range 200 {
		a := b.Open(Queues)
		require.True(t, a.TryTake(minShare))
		for a.TryTake(minShare) {
		}
		require.LessOrEqual(t, b.Used(Queues), b.Size(Queues)+n*minShare)
	}
}

func TestALongBacklogLeavesRoomForAShortOne(t *testing.T) {
	b := NewBudget(MinMemory)
	for range 100 {
		b.Open(Queues)
	}
	first := b.Open(Queues)
	for first.TryTake(1000) {
	}
	require.InEpsilon(t, b.Size(Queues)/4, first.held, 0.05)
	require.True(t, b.Open(Queues).TryTake(b.Size(Queues)/5))
	require.True(t, b.Open(Inboxes).TryTake(b.Size(Inboxes)/2), "pools are apart")
}

func TestNoBudgetIsNoBound(t *testing.T) {
	var b *Budget
	a := b.Open(Queues)
	defer a.Close()
	require.True(t, a.TryTake(1<<40))
	require.Zero(t, b.Used(Queues)+b.Size(Queues))
}
