package redial

import (
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
)

func TestConnectSkipsTheBackoff(t *testing.T) {
	a, b := hosttest.New(t), hosttest.New(t)
	to := peer.AddrInfo{ID: b.ID(), Addrs: b.Addrs()}
	a.Network().(*swarm.Swarm).Backoff().AddBackoff(to.ID, to.Addrs[0])
	require.ErrorIs(t, a.Connect(t.Context(), to), swarm.ErrDialBackoff)
	require.NoError(t, Connect(t.Context(), a, to))
}

func TestExplainFitsOnOneLine(t *testing.T) {
	a, b := hosttest.New(t), hosttest.New(t)
	to := peer.AddrInfo{ID: b.ID(), Addrs: b.Addrs()}
	require.NoError(t, b.Close())
	err := Explain(Connect(t.Context(), a, to))
	require.ErrorContains(t, err, to.Addrs[0].String()+": ")
	require.NotContains(t, err.Error(), "\n")
	require.Same(t, swarm.ErrNoAddresses, Explain(swarm.ErrNoAddresses))
}
