package node

import (
	"testing"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestPortInUse(t *testing.T) {
	// Noted before any host starts, since a new host starts goroutines for a while.
	running := goleak.IgnoreCurrent()
	t.Cleanup(func() { goleak.VerifyNone(t, running) })
	network := &Network{Name: "test"}
	first := start(t, Config{Network: network, Listen: loopback(), HTTP: "127.0.0.1:0"})
	// A stock libp2p host sets SO_REUSEPORT, and would share its port with another.
	stock, err := libp2p.New(libp2p.Transport(tcp.NewTCPTransport), libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0"), libp2p.DisableRelay())
	require.NoError(t, err)
	defer func() { require.NoError(t, stock.Close()) }()

	home := t.TempDir()
	for _, taken := range append(first.Host().Addrs(), stock.Addrs()...) {
		_, err := New(t.Context(), Config{Home: home, Network: network, Listen: append(loopback(), taken)})
		require.ErrorIs(t, err, ErrPortInUse)
		require.ErrorContains(t, err, taken.String())
	}
	_, err = New(t.Context(), Config{Home: home, Network: network, Listen: loopback(), HTTP: first.HTTPAddr().String()})
	require.ErrorIs(t, err, ErrPortInUse)
}
