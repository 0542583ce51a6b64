package limits

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"
)

func newManager(t *testing.T) *Manager {
	m, err := New(8)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, m.Close()) })
	return m
}

func quicFrom(ip string, port int) multiaddr.Multiaddr {
	return multiaddr.StringCast(fmt.Sprintf("/ip4/%s/udp/%d/quic-v1", ip, port))
}

func tcpFrom(ip string) multiaddr.Multiaddr { return multiaddr.StringCast("/ip4/" + ip + "/tcp/50000") }

func TestHoldDelaysConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, start := newManager(t), time.Now()
		time.AfterFunc(time.Second, m.Hold())
		_, err := m.OpenConnection(network.DirInbound, true, tcpFrom("10.0.0.1"))
		require.NoError(t, err)
		require.Equal(t, time.Second, time.Since(start))
	})
}
