// Package hosttest has the helpers that tests of every protocol share.
package hosttest

import (
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/connmgr"
	quic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	"github.com/stretchr/testify/require"
)

// New returns a host on loopback TCP, without limits, that closes with the test.
func New(t testing.TB, opts ...libp2p.Option) host.Host {
	t.Helper()
	return listen(t, "/ip4/127.0.0.1/tcp/0", libp2p.Transport(tcp.NewTCPTransport, tcp.DisableReuseport()), opts)
}

// NewQUIC is New on QUIC.
func NewQUIC(t testing.TB, opts ...libp2p.Option) host.Host {
	t.Helper()
	return listen(t, "/ip4/127.0.0.1/udp/0/quic-v1", libp2p.Transport(quic.NewTransport), opts)
}

func listen(t testing.TB, addr string, transport libp2p.Option, opts []libp2p.Option) host.Host {
	t.Helper()
	neverTrim, err := connmgr.NewConnManager(0, 0)
	require.NoError(t, err)
	h, err := libp2p.New(
		transport,
		libp2p.ListenAddrStrings(addr),
		libp2p.ResourceManager(&network.NullResourceManager{}),
		libp2p.ConnectionManager(neverTrim),
		libp2p.DisableRelay(),
		libp2p.DisableMetrics(),
		libp2p.ChainOptions(opts...),
	)
	require.NoError(t, err)
	t.Cleanup(func() { _ = h.Close() })
	return h
}

// NodeKey returns a new Ed25519 libp2p key.
func NodeKey(t testing.TB) crypto.PrivKey {
	t.Helper()
	key, _, err := crypto.GenerateEd25519Key(nil)
	require.NoError(t, err)
	return key
}

// Connect has a dial b.
func Connect(t testing.TB, a, b host.Host) {
	t.Helper()
	require.NoError(t, a.Connect(t.Context(), peer.AddrInfo{ID: b.ID(), Addrs: b.Addrs()}))
}

// Scaled returns the size for a full run, or the one for -short.
func Scaled[T any](full, short T) T {
	if testing.Short() {
		return short
	}
	return full
}

// Eventually fails the test unless done holds within limit, on the real clock
// or in a synctest bubble. It calls done on the test's own goroutine.
func Eventually(t testing.TB, limit time.Duration, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(limit)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		left := time.Until(deadline)
		if left <= 0 {
			t.Fatalf("not within %v: %s", limit, what)
		}
		time.Sleep(min(pause, left))
	}
}
