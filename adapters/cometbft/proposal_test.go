package cometbft

import (
	"bytes"
	"testing"

	"github.com/cometbft/cometbft/types"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
)

func testProposal(height int64, round int32, block []byte) proposal {
	parts := types.NewPartSetFromData(block, types.BlockPartSizeBytes)
	p := types.NewProposal(height, round, -1, types.BlockID{Hash: make([]byte, 32), PartSetHeader: parts.Header()})
	p.Signature = []byte("signature")
	return proposal{Proposal: p, parts: parts}
}

func TestParseProposal(t *testing.T) {
	sent := testProposal(7, 1, bytes.Repeat([]byte("block"), 20_000))
	payload, err := sent.marshal()
	require.NoError(t, err)
	got, err := parseProposal(peerstore.Key{}, payload)
	require.NoError(t, err)
	require.Equal(t, sent.Proposal, got.Proposal)
	require.Equal(t, sent.parts.GetPart(1), got.parts.GetPart(1))

	for cause, bad := range map[string][]byte{
		"not the one":  payload[:len(payload)-1],
		"no block":     payload[:len(payload)-100_000],
		"version is 2": append([]byte{2}, payload[1:]...),
		"version is 0": nil,
	} {
		_, err := parseProposal(peerstore.Key{}, bad)
		require.ErrorContains(t, err, cause)
	}
}

func FuzzParseProposal(f *testing.F) {
	payload, err := testProposal(1, 0, []byte("block")).marshal()
	require.NoError(f, err)
	f.Add(payload)
	f.Fuzz(func(t *testing.T, payload []byte) {
		if p, err := parseProposal(peerstore.Key{}, payload); err == nil {
			require.NoError(t, p.ValidateBasic())
			require.True(t, p.parts.IsComplete())
		}
	})
}
