package cometbft

import (
	"testing"

	"github.com/cometbft/cometbft/p2p"
	"github.com/stretchr/testify/require"
)

func TestHello(t *testing.T) {
	t.Parallel()
	m := newChain(t, 1).start().members[0]
	other, p := m.chain.add(), m.adapter.peers.pair
	check := func(change func(*p2p.DefaultNodeInfo)) (p2p.DefaultNodeInfo, error) {
		info := m.comet.NodeInfo().(p2p.DefaultNodeInfo)
		change(&info)
		data, err := info.ToProto().Marshal()
		require.NoError(t, err)
		return p.checkInfo(t.Context(), other.id(), data)
	}

	info, err := check(func(*p2p.DefaultNodeInfo) {})
	require.NoError(t, err)
	require.Equal(t, p2p.PubKeyToID(other.nodeKey.PubKey()), info.ID(), "the ID comes from the connection, whatever the peer claims")

	for cause, change := range map[string]func(*p2p.DefaultNodeInfo){
		`Got other\nchain`:   func(i *p2p.DefaultNodeInfo) { i.Network = "other\nchain" },
		"Block version":      func(i *p2p.DefaultNodeInfo) { i.ProtocolVersion.Block++ },
		"no common channels": func(i *p2p.DefaultNodeInfo) { i.Channels = []byte{0x7f} },
		"the limit is":       func(i *p2p.DefaultNodeInfo) { i.Moniker = string(make([]byte, p2p.MaxNodeInfoSize())) },
	} {
		_, err := check(change)
		require.ErrorIs(t, err, errIncompatible)
		require.ErrorContains(t, err, cause)
	}
}
