package dial

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
)

func infoOf(h host.Host) peer.AddrInfo { return peer.AddrInfo{ID: h.ID(), Addrs: h.Addrs()} }

// simulate gives test a way to start hosts on simulated links.
func simulate(t *testing.T, test func(t *testing.T, newHost func(...libp2p.Option) host.Host)) {
	synctest.Test(t, func(t *testing.T) {
		links, count := simlink.New(simlink.Config{}), 0
		t.Cleanup(func() { require.NoError(t, links.Close()) })
		test(t, func(opts ...libp2p.Option) host.Host {
			count++
			h, err := links.NewHost(simlink.Addr(count), opts...)
			require.NoError(t, err)
			t.Cleanup(func() { _ = h.Close() })
			return h
		})
	})
}

func silentAddr(i int) multiaddr.Multiaddr {
	return simlink.ListenAddr(simlink.Addr(100+i), simlink.Port)
}

func TestDialSkipsTheBackoff(t *testing.T) {
	a, to := hosttest.New(t), infoOf(hosttest.New(t))
	a.Network().(*swarm.Swarm).Backoff().AddBackoff(to.ID, to.Addrs[0])
	require.ErrorIs(t, a.Connect(t.Context(), to), swarm.ErrDialBackoff)
	_, err := For(a).Dial(t.Context(), to)
	require.NoError(t, err)
}

func TestAFailureFitsOnOneLine(t *testing.T) {
	a, b := hosttest.New(t), hosttest.New(t)
	to := infoOf(b)
	require.NoError(t, b.Close())
	_, err := For(a).Dial(t.Context(), peer.AddrInfo{ID: to.ID})
	require.ErrorIs(t, err, ErrNoAddress)
	_, err = For(a).Dial(t.Context(), to)
	require.ErrorContains(t, err, to.Addrs[0].String()+": ")
	require.NotContains(t, err.Error(), "\n")
}

type fixedRouting peer.AddrInfo

func (r fixedRouting) FindPeer(context.Context, peer.ID) (peer.AddrInfo, error) {
	return peer.AddrInfo(r), nil
}

func TestAStaleAddressDoesNotHoldUpTheRouting(t *testing.T) {
	simulate(t, func(t *testing.T, newHost func(...libp2p.Option) host.Host) {
		a, b := newHost(), newHost()
		ctx, cancel := context.WithTimeout(t.Context(), routeDelay+time.Second)
		defer cancel()
		_, err := For(a).WithRouting(fixedRouting(infoOf(b))).Dial(ctx, peer.AddrInfo{ID: b.ID(), Addrs: []multiaddr.Multiaddr{silentAddr(0)}})
		require.NoError(t, err)
	})
}
