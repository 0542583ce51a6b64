package limits

import (
	"fmt"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"
)

const endless = 10_000

// churn opens and closes connections from addr until one is refused.
func churn(t *testing.T, m *Manager, addr multiaddr.Multiaddr) (admitted int) {
	for ; admitted < endless; admitted++ {
		scope, err := m.OpenConnection(network.DirInbound, false, addr)
		if err != nil {
			require.ErrorIs(t, err, network.ErrResourceLimitExceeded)
			break
		}
		scope.Done()
	}
	return admitted
}

func TestASubnetsNewConnectionsAreHeldToARate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newManager(t)
		require.Equal(t, subnetBurst, churn(t, m, tcpFrom("10.0.0.1")))
		require.Zero(t, churn(t, m, quicFrom("10.0.0.1", 1)), "the transports share it")
		require.Equal(t, subnetBurst, churn(t, m, tcpFrom("10.0.0.2")), "another subnet has its own")
		require.EqualValues(t, 3, m.Stats().RefusedHandshakes)

		time.Sleep(time.Second)
		require.Equal(t, subnetRate, churn(t, m, tcpFrom("10.0.0.1")))
		time.Sleep(time.Hour)
		require.Equal(t, subnetBurst, churn(t, m, tcpFrom("10.0.0.1")))

		m.SetTrusted(nil, 1000)
		require.Equal(t, 1000*burstPerValidator, churn(t, m, tcpFrom("10.0.0.1")), "a larger set counts at once")
	})
}

func TestLoopbackAndTrustedAddressesHaveNoRate(t *testing.T) {
	m := newManager(t)
	require.Equal(t, endless, churn(t, m, tcpFrom("127.0.0.1")))

	require.Less(t, churn(t, m, tcpFrom("10.9.0.1")), endless)
	m.SetTrusted([]peer.AddrInfo{{ID: "v", Addrs: []multiaddr.Multiaddr{quicFrom("10.9.0.1", 4747)}}}, 0)
	require.Equal(t, endless, churn(t, m, tcpFrom("10.9.0.1")))
	require.Len(t, fill(t, m, tcpFrom("10.9.0.1")), reservedHandshakes+subnetHandshakes, "nor beyond its own places")
}

func TestForgedSourcesGetHalfTheBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, unverified := newManager(t), 0
		for ; unverified < endless && !m.VerifySourceAddress(&net.UDPAddr{IP: net.ParseIP("10.0.0.1"), Port: 1}); unverified++ {
			scope, err := m.OpenConnection(network.DirInbound, false, quicFrom("10.0.0.1", 1))
			require.NoError(t, err)
			scope.Done()
		}
		require.Equal(t, subnetBurst/2, unverified)
	})
}

func TestRatedSubnetsAreBounded(t *testing.T) {
	m := newManager(t)
	for i := range 2 * maxRatedSubnets {
		scope, err := m.OpenConnection(network.DirInbound, false, tcpFrom(fmt.Sprintf("10.0.%d.%d", i/256, i%256)))
		require.NoError(t, err)
		scope.Done()
	}
	require.Equal(t, maxRatedSubnets, m.handshakes.rates.fullAt.Len())
}
