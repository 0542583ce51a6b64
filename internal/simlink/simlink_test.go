package simlink_test

import (
	"context"
	"io"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/ping"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
)

var a, b, c = simlink.Addr(0), simlink.Addr(1), simlink.Addr(2)

func simulate(t *testing.T, cfg simlink.Config, f func(*testing.T, *simlink.Net)) {
	synctest.Test(t, func(t *testing.T) {
		n := simlink.New(cfg)
		t.Cleanup(func() { _ = n.Close() })
		f(t, n)
	})
}

func newHost(t *testing.T, n *simlink.Net, ip netip.Addr, opts ...libp2p.Option) host.Host {
	h, err := n.NewHost(ip, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = h.Close() })
	return h
}

func connect(from, to host.Host) error {
	return from.Connect(context.Background(), peer.AddrInfo{ID: to.ID(), Addrs: to.Addrs()})
}

func listen(t *testing.T, n *simlink.Net, ip netip.Addr) net.PacketConn {
	s, err := n.ListenPacket(ip, 0)
	require.NoError(t, err)
	return s
}

// hears sends one packet and reports whether it arrives within a second.
func hears(to, from net.PacketConn) bool {
	_, _ = from.WriteTo([]byte("x"), to.LocalAddr())
	_ = to.SetReadDeadline(time.Now().Add(time.Second))
	_, _, err := to.ReadFrom(make([]byte, 1))
	return err == nil
}

func TestLatencyAndBandwidthAreAsConfigured(t *testing.T) {
	cfg := simlink.Config{Link: simlink.Link{Latency: 5 * time.Millisecond}, Bandwidth: 20_000_000}
	simulate(t, cfg, func(t *testing.T, n *simlink.Net) {
		x, y := newHost(t, n, a), newHost(t, n, b)
		y.SetStreamHandler("/sink", func(s network.Stream) {
			_, _ = io.Copy(io.Discard, s)
			_ = s.Close()
		})
		require.NoError(t, connect(x, y))
		bitsPerSecond := func(size int) float64 {
			start := time.Now()
			s, err := x.NewStream(t.Context(), y.ID(), "/sink")
			require.NoError(t, err)
			_, err = s.Write(make([]byte, size))
			require.NoError(t, err)
			require.NoError(t, s.CloseWrite())
			_, err = io.ReadAll(s)
			require.NoError(t, err)
			return float64(8*size) / time.Since(start).Seconds()
		}
		require.InEpsilon(t, 20e6, bitsPerSecond(4<<20), 0.1)
		n.SetBandwidth(b, 5_000_000)
		require.InEpsilon(t, 5e6, bitsPerSecond(2<<20), 0.1)

		n.SetLink(a, b, simlink.Link{Latency: 95 * time.Millisecond})
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		require.InEpsilon(t, 100*time.Millisecond, (<-ping.Ping(ctx, x, y.ID())).RTT, 0.02)
	})
}

func TestLossFollowsTheSeedAndJitterKeepsOrder(t *testing.T) {
	run := func(seed uint64) (got []byte) {
		link := simlink.Link{Latency: time.Millisecond, Jitter: 20 * time.Millisecond, Loss: 0.2}
		simulate(t, simlink.Config{Link: link, Seed: seed}, func(t *testing.T, n *simlink.Net) {
			x, y := listen(t, n, a), listen(t, n, b)
			for i := range 250 {
				_, _ = x.WriteTo([]byte{byte(i)}, y.LocalAddr())
				time.Sleep(time.Millisecond)
			}
			_ = y.SetReadDeadline(time.Now().Add(time.Second))
			for buf := make([]byte, 1); ; got = append(got, buf[0]) {
				if _, _, err := y.ReadFrom(buf); err != nil {
					break
				}
			}
			require.EqualValues(t, 250-len(got), n.Stats(a).LostPackets)
		})
		return got
	}
	got := run(1)
	require.InDelta(t, 200, len(got), 20)
	require.IsIncreasing(t, got)
	require.Equal(t, got, run(1))
	require.NotEqual(t, got, run(2))
}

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

func TestHostsStartConcurrentlyAndShareAnAddress(t *testing.T) {
	simulate(t, simlink.Config{}, func(t *testing.T, n *simlink.Net) {
		hub := newHost(t, n, a)
		var wg sync.WaitGroup
		for i := range 6 {
			wg.Go(func() {
				ip := simlink.Addr(1 + i/2)
				assert.NoError(t, connect(newHost(t, n, ip, libp2p.ListenAddrs(simlink.ListenAddr(ip, 5000+i))), hub))
			})
		}
		wg.Wait()
		synctest.Wait()
		require.Len(t, hub.Network().Peers(), 6)
	})
}

func TestLoopbackHostsObeyLinksAndHearOutsiders(t *testing.T) {
	n := simlink.New(simlink.Config{})
	t.Cleanup(func() { _ = n.Close() })
	x, y := hosttest.NewQUIC(t, n.LoopbackOption(a)), hosttest.NewQUIC(t, n.LoopbackOption(b))
	outsider := hosttest.NewQUIC(t)
	hosttest.Connect(t, x, y)
	rtt := func(from, to host.Host, limit time.Duration) time.Duration {
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		defer cancel()
		return (<-ping.Ping(ctx, from, to.ID())).RTT
	}
	n.SetLink(a, b, simlink.Link{Latency: 80 * time.Millisecond})
	require.GreaterOrEqual(t, rtt(x, y, time.Minute), 80*time.Millisecond)

	n.SetLink(a, b, simlink.Link{})
	n.Cut(a, b)
	require.Zero(t, rtt(x, y, 200*time.Millisecond))
	hosttest.Connect(t, outsider, x)
	require.Positive(t, rtt(outsider, x, time.Minute))
	n.Crash(a)
	require.Zero(t, rtt(outsider, x, 200*time.Millisecond))
}
