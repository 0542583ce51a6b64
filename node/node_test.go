package node

import (
	"context"
	"net"
	"runtime"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/socket"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/cascade"
)

func TestCloseLeavesNothing(t *testing.T) {
	for _, listen := range loopback() {
		t.Run(listen.Protocols()[1].Name, func(t *testing.T) {
			defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
			network, keys := newNetwork(t, 2)
			home, err := InitHome(t.TempDir(), InitOptions{Listen: []multiaddr.Multiaddr{listen}})
			require.NoError(t, err)
			network.Logs = []cascade.LogConfig{{Name: "blocks", Writers: []peer.ID{home.ID()}}}
			cfg := Config{Home: home.Dir(), Network: network, Signer: keys[0], Control: true, HTTP: "127.0.0.1:0"}
			a := start(t, cfg)
			b := start(t, Config{Join: a.Addrs()[0], Signer: keys[1], Listen: []multiaddr.Multiaddr{listen}})
			awaitMesh(t, patience, a, b)
			vote(t, a, b)

			written, err := a.Logs().Log("blocks")
			require.NoError(t, err)
			bookmark, err := written.Append(t.Context(), []byte("block"))
			require.NoError(t, err)
			followed, err := b.Logs().Log("blocks")
			require.NoError(t, err)
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			require.NoError(t, followed.Wait(ctx, bookmark))

			// Clients that never hang up.
			scraper, err := net.Dial("tcp", a.HTTPAddr().String())
			require.NoError(t, err)
			defer func() { _ = scraper.Close() }()
			client, err := socket.Dial(ctx, home.Dir())
			require.NoError(t, err)
			defer func() { _ = client.Close() }()

			cfg.Listen, cfg.HTTP = a.Host().Addrs(), a.HTTPAddr().String()
			require.NoError(t, a.Close())
			require.NoError(t, b.Close())
			require.NoError(t, start(t, cfg).Close(), "the ports and the home are free at once")
		})
	}
}

// BenchmarkStar starts a hub and 1,000 validators that peer only with it, and
// reports what each costs at rest, its share of the hub included.
func BenchmarkStar(b *testing.B) {
	const leaves = 1000
	for b.Loop() {
		network, keys := newNetwork(b, leaves+1)
		heap, goroutines := hosttest.LiveHeap(), runtime.NumGoroutine()
		nodes := make([]*Node, leaves+1)
		for i := range nodes {
			cfg := Config{Network: network, Signer: keys[i], Listen: loopback()[:1], NoDHT: true}
			if all := network.Validators; i > 0 {
				cfg.Network = &Network{Name: "test", Bootstrap: nodes[0].Addrs(), Validators: []peerstore.Validator{all[0], all[i]}}
			}
			nodes[i] = start(b, cfg)
		}
		ctx, cancel := context.WithTimeout(b.Context(), patience)
		require.NoError(b, nodes[0].Broadcaster().WaitReachable(ctx, leaves))
		cancel()
		b.ReportMetric(float64(hosttest.LiveHeap()-heap)/leaves/1024, "heap-KiB/node")
		b.ReportMetric(float64(runtime.NumGoroutine()-goroutines)/leaves, "goroutines/node")
		for _, n := range slices.Backward(nodes) {
			require.NoError(b, n.Close())
		}
	}
}
