package main

import (
	"crypto/sha256"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/protocols/heads"
)

func TestReplicasConverge(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))
	require.Equal(t, "connected: replicas=3 blocks=6 heads=3\nmerged: replicas=3 blocks=7 heads=1\n", out.String())
}

func startReplica(t *testing.T) *replica {
	h := hosttest.New(t)
	pubsub, err := heads.NewPubSub(t.Context(), h)
	require.NoError(t, err)
	gossip, err := heads.New(h, pubsub, heads.ServiceConfig{Network: "test"})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, gossip.Close()) })
	r, err := newReplica(h, gossip)
	require.NoError(t, err)
	return r
}

func TestNothingIsStoredFromAHolderWithAWrongAncestor(t *testing.T) {
	holder, r := startReplica(t), startReplica(t)
	root := newBlock(nil, "root")
	rootName := sha256.Sum256(root)
	tip := newBlock([]hash{rootName}, "tip")
	tipName := sha256.Sum256(tip)
	require.NoError(t, holder.store(map[hash]block{rootName: newBlock(nil, "altered"), tipName: tip}))
	hosttest.Connect(t, r.host, holder.host)

	require.ErrorContains(t, r.pull(t.Context(), holder.host.ID(), tipName), "does not have block")
	size, _ := r.state()
	require.Zero(t, size)

	require.NoError(t, holder.store(map[hash]block{rootName: root}))
	require.NoError(t, r.pull(t.Context(), holder.host.ID(), tipName))
	size, tips := r.state()
	require.Equal(t, 2, size)
	require.Equal(t, []hash{tipName}, tips)
}
