package node

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
)

func TestPrivateNetworkWorksOnTCP(t *testing.T) {
	network, keys := newNetwork(t, 2)
	tcp, psk := addrs("/ip4/127.0.0.1/tcp/0"), []libp2p.Option{libp2p.PrivateNetwork(bytes.Repeat([]byte{7}, 32))}
	first := start(t, Config{Network: network, Signer: keys[0], Listen: tcp, Libp2p: psk})
	second := start(t, Config{Join: first.Addrs()[0], Signer: keys[1], Listen: tcp, Libp2p: psk})
	awaitMesh(t, patience, first, second)
	vote(t, first, second)

	_, err := New(t.Context(), Config{Network: network, Listen: loopback(), Libp2p: psk})
	require.ErrorContains(t, err, "listen on TCP alone")
}

func TestAutoRelayReservesAtItsRelay(t *testing.T) {
	// AutoRelay announces only a relay's public addresses.
	public := addrs("/dns4/relay.example.org/tcp/1")
	relay, err := libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0"), libp2p.EnableRelayService(), libp2p.ForceReachabilityPublic(), libp2p.DisableMetrics(),
		libp2p.AddrsFactory(func([]multiaddr.Multiaddr) []multiaddr.Multiaddr { return public }))
	require.NoError(t, err)
	defer func() { _ = relay.Close() }()
	// The service starts in the background, and AutoRelay waits long before it asks again.
	hosttest.Eventually(t, patience, "the relay serves", func() bool { return slices.Contains(relay.Mux().Protocols(), "/libp2p/circuit/relay/0.2.0/hop") })
	info := peer.AddrInfo{ID: relay.ID(), Addrs: relay.Network().ListenAddresses()}
	n := start(t, Config{Network: &Network{Name: "test"}, Listen: loopback(), Libp2p: []libp2p.Option{
		libp2p.EnableAutoRelayWithStaticRelays([]peer.AddrInfo{info}), libp2p.ForceReachabilityPrivate(),
	}})
	hosttest.Eventually(t, patience, "the node has an address at the relay", func() bool {
		return slices.ContainsFunc(host.InfoFromHost(n.Host()).Addrs, func(a multiaddr.Multiaddr) bool { return strings.Contains(a.String(), "p2p-circuit") })
	})
}
