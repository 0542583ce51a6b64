package hosttest

import (
	"testing"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"
)

// ConnectByRelay has a dial b through a circuit relay on via. The caller closes the relay.
func ConnectByRelay(t testing.TB, a, b, via host.Host) *relay.Relay {
	t.Helper()
	service, err := relay.New(via)
	require.NoError(t, err)
	Connect(t, a, via)
	_, err = client.Reserve(t.Context(), b, peer.AddrInfo{ID: via.ID(), Addrs: via.Addrs()})
	require.NoError(t, err)
	circuit := multiaddr.StringCast("/p2p/" + via.ID().String() + "/p2p-circuit")
	require.NoError(t, a.Connect(t.Context(), peer.AddrInfo{ID: b.ID(), Addrs: []multiaddr.Multiaddr{circuit}}))
	require.Equal(t, network.Limited, a.Network().Connectedness(b.ID()))
	return service
}
