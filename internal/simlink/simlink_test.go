package simlink_test

import (
	"context"
	"io"
	"net"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/ping"
	"github.com/stretchr/testify/require"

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
