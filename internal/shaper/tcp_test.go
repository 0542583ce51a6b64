package shaper

import (
	"crypto/rand"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTCPProxiesShareAnUplinkAndPassHalfClose(t *testing.T) {
	const size = 500_000
	uplink := newLink(t, Config{Rate: 100e6, Delay: 20 * time.Millisecond, Queue: 64 << 10})
	sent := make([]byte, size)
	_, _ = rand.Read(sent)

	var clients, servers []net.Conn
	for range 2 {
		client, server := tcpPair(t, Path{Forward: uplink, Back: newLink(t, Config{})})
		clients, servers = append(clients, client), append(servers, server)
	}
	start := time.Now()
	for _, client := range clients {
		go func() {
			_, _ = client.Write(sent)
			_ = client.(*net.TCPConn).CloseWrite()
		}()
	}
	for _, server := range servers {
		got, err := io.ReadAll(server)
		require.NoError(t, err)
		require.Equal(t, sent, got)
	}
	require.GreaterOrEqual(t, time.Since(start), 100*time.Millisecond)
	require.Equal(t, Stats{Delivered: 2 * size}, uplink.Stats())

	_, err := io.WriteString(servers[0], "thanks")
	require.NoError(t, err)
	require.NoError(t, servers[0].Close())
	reply, err := io.ReadAll(clients[0])
	require.NoError(t, err)
	require.Equal(t, "thanks", string(reply))
}
