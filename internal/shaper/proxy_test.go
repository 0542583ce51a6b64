package shaper

import (
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// On the real clock these tests assert only lower bounds, which a busy machine cannot break.

func dialThrough(t testing.TB, network string, target net.Addr, path Path) net.Conn {
	start := map[string]func(netip.AddrPort, Path) (*Proxy, error){"tcp": TCP, "udp": UDP}[network]
	p, err := start(netip.MustParseAddrPort(target.String()), path)
	require.NoError(t, err)
	t.Cleanup(p.Close)
	conn, err := net.Dial(network, p.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	return conn
}

func tcpPair(t testing.TB, path Path) (client, server net.Conn) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = ln.Close() }()
	client = dialThrough(t, "tcp", ln.Addr(), path)
	server, err = ln.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _ = server.Close() })
	require.NoError(t, server.SetDeadline(time.Now().Add(time.Minute)))
	return client, server
}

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

func TestUDPRoundTripTakesBothDelays(t *testing.T) {
	server, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = server.Close() }()
	require.NoError(t, server.SetDeadline(time.Now().Add(time.Minute)))
	path := Path{Forward: newLink(t, Config{Delay: 10 * time.Millisecond}), Back: newLink(t, Config{Delay: 30 * time.Millisecond})}
	client := dialThrough(t, "udp", server.LocalAddr(), path)

	start, buf := time.Now(), make([]byte, 100)
	_, err = io.WriteString(client, "ping")
	require.NoError(t, err)
	n, from, err := server.ReadFrom(buf)
	require.NoError(t, err)
	_, err = server.WriteTo(append(buf[:n], " pong"...), from)
	require.NoError(t, err)
	n, err = client.Read(buf)
	require.NoError(t, err)
	require.Equal(t, "ping pong", string(buf[:n]))
	require.GreaterOrEqual(t, time.Since(start), 40*time.Millisecond)
	require.Equal(t, 4, path.Forward.Stats().Delivered)
	require.Equal(t, 9, path.Back.Stats().Delivered)
}

// BenchmarkTCP shows the accuracy on the real clock: 1.25 and 12.5 MB/s are exact.
func BenchmarkTCP(b *testing.B) {
	for _, rate := range []int{10e6, 100e6} {
		b.Run(fmt.Sprintf("%dMbit", rate/1e6), func(b *testing.B) {
			client, server := tcpPair(b, Path{Forward: newLink(b, Config{Rate: rate, Queue: 1 << 20}), Back: newLink(b, Config{})})
			go func() { _, _ = io.Copy(client, rand.Reader) }()
			buf := make([]byte, readSize)
			b.SetBytes(readSize)
			for b.Loop() {
				_, err := io.ReadFull(server, buf)
				require.NoError(b, err)
			}
		})
	}
}
