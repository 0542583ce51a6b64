package cometbft

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/cometbft/cometbft/types"
	"github.com/stretchr/testify/require"
)

// One of the late nodes is on channels and one on streams. Neither gets to propose,
// so what they are given reaches a block only through the reactors.
func TestLateNodesSyncALargeBlockAndSendTransactionsAndEvidence(t *testing.T) {
	t.Parallel()
	const large, most = 18_000_000, 10_000
	c := newChain(t, 2)
	c.genesis.Validators[0].Power = most
	proposer, validator := c.members[0], c.members[1]
	c.start().grow(1, c.members...)
	validator.stop()

	var largeAt atomic.Int64
	c.fill(func(height int64) int {
		if largeAt.CompareAndSwap(0, height) || largeAt.Load() == height {
			return large
		}
		return 0
	})
	c.grow(6, proposer)
	require.Greater(t, proposer.comet.BlockStore().LoadBlockMeta(largeAt.Load()).BlockSize, large)

	full := c.add()
	for i, late := range []*member{validator, full} {
		late.start()
		var byBlocksync atomic.Bool
		reactor := late.comet.ConsensusReactor()
		note := func(height int64) {
			if height == largeAt.Load() {
				byBlocksync.Store(reactor.WaitSync())
			}
		}
		late.app.applying.Store(&note)
		require.NoError(t, late.node.Connect(t.Context(), proposer.node.Addrs()[0]))
		c.await("consensus", func() bool { return !reactor.WaitSync() })
		c.grow(2, proposer, late)
		require.True(t, byBlocksync.Load())
		c.awaitPeers(proposer, 1, i)

		tx := fmt.Append(nil, "transaction ", i)
		late.submit(tx)
		c.await("the transaction", func() bool { return proposer.app.has(tx) })

		evidence, err := types.NewMockDuplicateVoteEvidenceWithValidator(2, late.comet.BlockStore().LoadBlockMeta(2).Header.Time,
			types.NewMockPVWithParams(validator.key, false, false), chainID)
		require.NoError(t, err)
		evidence.TotalVotingPower = most + power
		require.NoError(t, late.comet.EvidencePool().AddEvidence(evidence))
		c.await("the evidence", func() bool { return inspect(proposer.app, func() int { return proposer.app.punished }) == i+1 })
	}
	require.True(t, full.node.Identity().View().Self().Key.IsZero(), "a full node claims no key")
}
