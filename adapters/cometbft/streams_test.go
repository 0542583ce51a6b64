package cometbft

import (
	"context"
	"testing"
	"time"

	cmtnode "github.com/cometbft/cometbft/node"
	"github.com/cometbft/cometbft/state"
	"github.com/cometbft/cometbft/types"
	"github.com/stretchr/testify/require"
)

func TestStateSync(t *testing.T) {
	t.Parallel()
	c := newChain(t, 1).start()
	validator := c.members[0]
	c.grow(snapshotHeight+3, validator)

	full := c.add()
	sync := full.cometConfig.StateSync
	sync.Enable, sync.DiscoveryTime, sync.TempDir = true, 5*time.Second, t.TempDir() // the shortest that CometBFT allows
	full.cometOptions = []cmtnode.Option{cmtnode.StateProvider(trustedMember{validator})}
	full.start(validator)
	c.grow(2, validator, full)
	require.EqualValues(t, snapshotHeight+1, full.comet.BlockStore().Base())
	c.await("the set", func() bool { return len(full.node.Identity().Validators()) == 1 })
}

// trustedMember stands in for the light client, which uses RPC and no peer.
type trustedMember struct{ *member }

func (m trustedMember) AppHash(_ context.Context, height uint64) ([]byte, error) {
	return m.comet.BlockStore().LoadBlockMeta(int64(height) + 1).Header.AppHash, nil
}

func (m trustedMember) Commit(_ context.Context, height uint64) (*types.Commit, error) {
	return m.comet.BlockStore().LoadBlockCommit(int64(height)), nil
}

func (m trustedMember) State(_ context.Context, height uint64) (state.State, error) {
	s, err := state.MakeGenesisState(m.chain.genesis)
	last, next := m.comet.BlockStore().LoadBlockMeta(int64(height)), m.comet.BlockStore().LoadBlockMeta(int64(height)+1)
	s.LastBlockHeight, s.LastBlockID, s.LastBlockTime = last.Header.Height, last.BlockID, last.Header.Time
	s.AppHash, s.LastResultsHash, s.LastValidators = next.Header.AppHash, next.Header.LastResultsHash, s.Validators
	s.LastHeightValidatorsChanged, s.LastHeightConsensusParamsChanged = last.Header.Height+2, next.Header.Height
	return s, err
}
