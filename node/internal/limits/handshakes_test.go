package limits

import (
	"fmt"
	"net"
	"testing"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"
)

func TestStrangersCannotTakeAValidatorsHandshakes(t *testing.T) {
	m := newManager(t)
	m.SetTrusted([]peer.AddrInfo{{ID: "v", Addrs: []multiaddr.Multiaddr{quicFrom("10.9.0.1", 4747)}}}, 1)
	var held []network.ConnManagementScope
	for i := range 20 {
		held = append(held, fill(t, m, tcpFrom(fmt.Sprintf("10.0.%d.1", i)))...)
	}
	require.Len(t, held, openHandshakes+2)
	require.Len(t, fill(t, m, quicFrom("10.0.0.1", 1)), subnetHandshakes+1, "TCP takes none of QUIC's places")
	for i := range 20 {
		fill(t, m, quicFrom(fmt.Sprintf("10.1.%d.1", i), 1))
	}

	require.Len(t, fill(t, m, quicFrom("10.9.0.1", 9999)), reservedHandshakes, "a neighbour on the same IP address")
	require.Len(t, fill(t, m, quicFrom("10.9.0.1", 4747)), reservedHandshakes, "the validator itself")
	_, err := m.OpenConnection(network.DirOutbound, true, tcpFrom("10.0.0.1"))
	require.NoError(t, err, "dials need no place")

	require.NoError(t, held[0].SetPeer("a"))
	held[0].Done()
	held[1].Done()
	require.Len(t, fill(t, m, tcpFrom("10.0.0.1")), 2, "a place is freed once, by whichever comes first")
}

func TestAThousandValidatorsMayStartOnOneAddress(t *testing.T) {
	m := newManager(t)
	require.Len(t, fill(t, m, quicFrom("10.0.0.1", 1)), subnetHandshakes)
	m.SetTrusted(nil, 1000)
	scopes := fill(t, m, quicFrom("10.0.0.1", 1))
	require.Len(t, scopes, 1000)
	for i, scope := range scopes {
		id := peer.ID(fmt.Sprint(i))
		require.NoError(t, scope.SetPeer(id))
		for range 10 {
			stream, err := m.OpenStream(id, network.DirInbound)
			require.NoError(t, err)
			require.NoError(t, stream.SetProtocol("/foggara/lane/1"))
			require.NoError(t, stream.ReserveMemory(256<<10, network.ReservationPriorityAlways))
		}
	}
}

func TestForgedSourcesGetHalfThePlaces(t *testing.T) {
	m := newManager(t)
	m.SetTrusted([]peer.AddrInfo{{ID: "v", Addrs: []multiaddr.Multiaddr{quicFrom("10.9.0.1", 4747)}}}, 0)
	for ip, places := range map[string]int{"10.9.0.1": reservedHandshakes, "10.0.0.1": subnetHandshakes} {
		unverified := 0
		for ; !m.VerifySourceAddress(&net.UDPAddr{IP: net.ParseIP(ip), Port: 4747}); unverified++ {
			_, err := m.OpenConnection(network.DirInbound, false, quicFrom(ip, 4747))
			require.NoError(t, err)
		}
		require.Equal(t, places/2, unverified, ip)
	}
}

// fill starts handshakes from addr until one is refused.
func fill(t *testing.T, m *Manager, addr multiaddr.Multiaddr) (scopes []network.ConnManagementScope) {
	for {
		scope, err := m.OpenConnection(network.DirInbound, false, addr)
		if err != nil {
			require.ErrorIs(t, err, network.ErrResourceLimitExceeded)
			return scopes
		}
		scopes = append(scopes, scope)
	}
}
