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
