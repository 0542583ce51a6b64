package simlink_test

import (
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/simlink"
)

func TestCuts(t *testing.T) {
	simulate(t, simlink.Config{}, func(t *testing.T, n *simlink.Net) {
		x, y, z := listen(t, n, a), listen(t, n, b), listen(t, n, c)
		n.Cut(a, b)
		require.False(t, hears(y, x))
		require.True(t, hears(x, y))
		n.Heal()
		require.True(t, hears(y, x))

		n.Partition([]netip.Addr{a}, []netip.Addr{b, c})
		require.False(t, hears(x, z))
		require.False(t, hears(y, x))
		require.True(t, hears(y, z))

		n.Isolate(c)
		require.False(t, hears(y, z))
		require.False(t, hears(z, y))
		n.Rejoin(c)
		require.True(t, hears(z, y))
		require.False(t, hears(z, x), "Rejoin leaves the partition")
	})
}

func TestFirewalledHostDialsButCannotBeDialled(t *testing.T) {
	simulate(t, simlink.Config{}, func(t *testing.T, n *simlink.Net) {
		n.Firewall(a)
		x, y := newHost(t, n, a), newHost(t, n, b)
		require.Error(t, connect(y, x))
		require.NoError(t, connect(x, y))
	})
}

func TestCrashSaysNoGoodbyeAndFreesTheAddress(t *testing.T) {
	simulate(t, simlink.Config{Link: simlink.Link{Latency: time.Millisecond}}, func(t *testing.T, n *simlink.Net) {
		x, y := newHost(t, n, a), newHost(t, n, b)
		require.NoError(t, connect(x, y))
		_, err := n.ListenPacket(b, simlink.Port)
		require.ErrorIs(t, err, syscall.EADDRINUSE)

		n.Crash(b)
		require.NoError(t, y.Close())
		time.Sleep(5 * time.Second)
		require.Equal(t, network.Connected, x.Network().Connectedness(y.ID()))

		again := newHost(t, n, b)
		require.NoError(t, connect(again, x))
		require.NoError(t, again.Close())
		time.Sleep(time.Second)
		require.Equal(t, network.NotConnected, x.Network().Connectedness(again.ID()), "a plain Close is heard")
		require.NoError(t, connect(x, newHost(t, n, b)))
	})
}
