package node

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEveryProtocolDrawsOnTheOneBudget(t *testing.T) {
	network, _ := newNetwork(t, 1)
	_, err := New(t.Context(), Config{Network: network, Memory: 1 << 20})
	require.ErrorContains(t, err, "Memory")
	cfg := start(t, Config{Network: network, Listen: loopback(), Memory: 100 << 20}).cfg
	require.Equal(t, 100<<20, cfg.Broadcast.Budget.Limit())
	require.Same(t, cfg.Broadcast.Budget, cfg.Cascade.Budget)
	require.Same(t, cfg.Broadcast.Budget, cfg.Coded.Budget)
}
