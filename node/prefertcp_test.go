package node

import (
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/hosttest"
)

// onlyBy reports whether n has connections, all of one transport.
func onlyBy(n *Node, is func(multiaddr.Multiaddr) bool) bool {
	conns := n.Host().Network().Conns()
	return len(conns) > 0 && !slices.ContainsFunc(conns, func(c network.Conn) bool { return !is(c.RemoteMultiaddr()) })
}

func countConns(n *Node, is func(multiaddr.Multiaddr) bool) *atomic.Int64 {
	count := new(atomic.Int64)
	n.Host().Network().Notify(&network.NotifyBundle{ConnectedF: func(_ network.Network, c network.Conn) {
		if is(c.RemoteMultiaddr()) {
			count.Add(1)
		}
	}})
	return count
}

func TestAPeeringMovesToTCPWhicheverEndPrefersIt(t *testing.T) {
	for _, prefer := range []struct{ dialer, listener bool }{{true, false}, {false, true}, {true, true}} {
		t.Run(fmt.Sprintf("%+v", prefer), func(t *testing.T) {
			t.Parallel()
			set, keys := newNetwork(t, 2)
			dialer := start(t, Config{Network: set, Signer: keys[0], Listen: loopback(), PreferTCP: prefer.dialer})
			listener := start(t, Config{Network: set, Signer: keys[1], Listen: loopback(), PreferTCP: prefer.listener})
			require.True(t, dial.IsQUIC(listener.Addrs()[0]))
			require.NoError(t, dialer.Connect(t.Context(), listener.Addrs()[0]))
			hosttest.Eventually(t, patience, "both ends are on TCP", func() bool { return onlyBy(dialer, dial.IsTCP) && onlyBy(listener, dial.IsTCP) })
			hosttest.Eventually(t, patience, "the peering is on TCP", func() bool {
				there, back := dialer.Broadcaster().Conn(keys[1].Key()), listener.Broadcaster().Conn(keys[0].Key())
				return there != nil && back != nil && dial.IsTCP(there.RemoteMultiaddr()) && dial.IsTCP(back.RemoteMultiaddr())
			})
			vote(t, dialer, listener)
			vote(t, listener, dialer)
		})
	}
}

func TestANodeThatPrefersTCPDialsItFirst(t *testing.T) {
	other := start(t, Config{Network: &Network{Name: "test"}, Listen: loopback(), NoDHT: true})
	n := start(t, Config{Network: other.Network(), Listen: loopback(), NoDHT: true, PreferTCP: true})
	hosttest.Connect(t, n.Host(), other.Host())
	require.True(t, onlyBy(n, dial.IsTCP))
}

func TestANodeThatPrefersTCPKeepsQUICWhereTCPIsSilent(t *testing.T) {
	t.Parallel()
	silent, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer func() { _ = silent.Close() }()
	silentAddr, err := manet.FromNetAddr(silent.Addr())
	require.NoError(t, err)
	withSilent := libp2p.AddrsFactory(func(own []multiaddr.Multiaddr) []multiaddr.Multiaddr { return append(own, silentAddr) })

	other := start(t, Config{Network: &Network{Name: "test"}, Listen: loopback()[:1], NoDHT: true, Libp2p: []libp2p.Option{withSilent}})
	n := start(t, Config{Network: other.Network(), Listen: loopback(), NoDHT: true, PreferTCP: true})
	conns := countConns(n, dial.IsQUIC)
	hosttest.Connect(t, n.Host(), other.Host())
	require.True(t, onlyBy(n, dial.IsQUIC))

	// The dial, and then two tries of a move.
	require.NoError(t, silent.SetDeadline(time.Now().Add(patience)))
	for range 3 {
		conn, err := silent.Accept()
		require.NoError(t, err)
		_ = conn.Close()
	}
	require.True(t, n.Membership().IsMember(other.ID()))
	require.EqualValues(t, 1, conns.Load(), "a failed try leaves the connection alone")
}
