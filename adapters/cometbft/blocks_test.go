package cometbft

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// blockSize is enough for four validators to relay shares, and send no plain copies.
const blockSize = 300 << 10

func startFilled(t *testing.T, configure func(i int, m *member)) *chain {
	c := newChain(t, 4)
	for i, m := range c.members {
		m.cometConfig.Consensus.TimeoutPropose = time.Minute
		configure(i, m)
	}
	c.start()
	for _, m := range c.members {
		c.awaitPeers(m, 3, 0)
	}
	c.grow(2, c.members...)
	c.fill(func(int64) int { return blockSize })
	return c
}

func (c *chain) stats() (sum Stats) {
	for _, m := range c.members {
		s := m.adapter.Stats()
		sum.BlocksSent += s.BlocksSent
		sum.BlocksReceived += s.BlocksReceived
		sum.PartsSent += s.PartsSent
	}
	return sum
}

func TestABlockGoesOutOnce(t *testing.T) {
	t.Parallel()
	c := startFilled(t, func(_ int, m *member) { m.cometConfig.Consensus.TimeoutCommit = 500 * time.Millisecond })
	before := c.stats()
	c.grow(6, c.members...)
	after := c.stats()
	require.GreaterOrEqual(t, after.BlocksSent-before.BlocksSent, uint64(5))
	require.GreaterOrEqual(t, after.BlocksReceived-before.BlocksReceived, uint64(12))
	// Gossip alone sends each of a block's 5 parts at least 3 times: 75 for 5 blocks.
	require.Less(t, after.PartsSent-before.PartsSent, uint64(20))
	relayed := c.members[0].node.Coded().Stats()
	require.Greater(t, relayed.Sent, relayed.SentAsCopies)
}

func TestPartsAreTheFallback(t *testing.T) {
	t.Parallel()
	// Half of the validators refuse a coded message this large, and cannot send one.
	c := startFilled(t, func(i int, m *member) {
		m.adapterConfig.PartsAfter = 200 * time.Millisecond
		if i%2 == 0 {
			m.nodeConfig.Coded.MaxPayload = blockSize / 2
		}
	})
	first := c.members[0].height() + 3
	c.grow(6, c.members...)
	for height := first; height < first+4; height++ {
		require.Greater(t, c.members[0].comet.BlockStore().LoadBlockMeta(height).BlockSize, blockSize)
		require.Zero(t, c.members[0].comet.BlockStore().LoadSeenCommit(height).Round)
	}
	require.NotZero(t, c.members[0].node.Coded().Stats().Drops.TooLarge)
}
