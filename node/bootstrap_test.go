package node

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/multiformats/go-multiaddr"
	madns "github.com/multiformats/go-multiaddr-dns"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
	"github.com/foggara/foggara/protocols/cascade"
)

func TestMeshFormsInAnyStartOrder(t *testing.T) {
	const seed = 4 // the bootstrap peer, which is no validator
	for _, tc := range []struct {
		order []int
		gap   time.Duration
	}{
		{[]int{seed, 0, 1, 2, 3}, time.Second},
		{[]int{0, 1, 2, 3, seed}, hosttest.Scaled(2*time.Minute, 10*time.Second)},
		{[]int{3, 1, seed, 0, 2}, 7 * time.Second},
		{rand.New(rand.NewPCG(1, 2)).Perm(5), 0},
	} {
		t.Run(fmt.Sprint(tc.order, tc.gap), func(t *testing.T) {
			simulate(t, 4, func(t *testing.T, w *world) {
				configs := []Config{w.validator(0), w.validator(1), w.validator(2), w.validator(3), w.machine(seed)}
				w.bootstrapFrom(configs[seed])
				nodes := make([]*Node, len(configs))
				for _, i := range tc.order {
					time.Sleep(tc.gap)
					nodes[i] = start(t, configs[i])
				}
				awaitMesh(t, 10*time.Second, nodes[:seed]...)
				w.crash(nodes[seed])
				time.Sleep(hosttest.Scaled(time.Minute, 10*time.Second))
				vote(t, nodes[0], nodes[3])
				vote(t, nodes[2], nodes[1])
			})
		})
	}
}

func TestRestartNeedsNoBootstrapPeer(t *testing.T) {
	simulate(t, 0, func(t *testing.T, w *world) {
		seed, a, b := w.machine(0), w.machine(1), w.machine(2)
		a.Home, b.Home = t.TempDir(), t.TempDir()
		w.bootstrapFrom(seed)
		nodes := []*Node{start(t, seed), start(t, a), start(t, b)}
		w.awaitMember(10*time.Second, nodes[1], idOf(t, b))
		hosttest.Eventually(t, 5*time.Second, "the peer is on disk without a Close", func() bool {
			data, _ := os.ReadFile(filepath.Join(a.Home, peersName))
			return strings.Contains(string(data), idOf(t, b).String())
		})
		for _, n := range nodes {
			w.crash(n)
		}
		// Only a can find b, and b comes back much later.
		require.NoError(t, os.Remove(filepath.Join(b.Home, peersName)))
		restarted := start(t, a)
		time.Sleep(10 * time.Minute)
		start(t, b)
		w.awaitMember(10*time.Second, restarted, idOf(t, b))
	})
}

func TestHalvesWithoutABootstrapPeerMeetAgain(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs ten nodes for minutes, and TestRestartNeedsNoBootstrapPeer has the same goroutines")
	}
	simulate(t, 0, func(t *testing.T, w *world) {
		seed := w.machine(10)
		w.bootstrapFrom(seed)
		gone := start(t, seed)
		var nodes []*Node
		var sides [2][]netip.Addr
		for i := range 10 {
			nodes, sides[i%2] = append(nodes, start(t, w.machine(i))), append(sides[i%2], simlink.Addr(i))
			time.Sleep(time.Second)
		}
		w.crash(gone)
		w.links.Partition(sides[:]...)
		time.Sleep(2 * time.Minute)
		joined := func() bool {
			for i, n := range nodes {
				for j, other := range nodes {
					if i%2 != j%2 && n.Membership().IsMember(other.ID()) {
						return true
					}
				}
			}
			return false
		}
		require.False(t, joined())
		w.links.Heal()
		hosttest.Eventually(t, dial.RecallInterval+10*time.Second, "the halves are joined", joined)
	})
}

func TestValidatorsChangePortsInTurn(t *testing.T) {
	simulate(t, 2, func(t *testing.T, w *world) {
		configs := []Config{w.validator(0), w.validator(1)}
		configs[0].Home, configs[1].Home = t.TempDir(), t.TempDir()
		w.bootstrapFrom(configs[0]) // which is wrong from the first move on
		nodes := []*Node{start(t, configs[0]), start(t, configs[1])}
		awaitMesh(t, 2*time.Second, nodes...)
		for move := range 4 {
			i := move % 2
			if move < 2 {
				require.NoError(t, nodes[i].Close())
			} else {
				w.crash(nodes[i])
			}
			configs[i].Listen = []multiaddr.Multiaddr{simlink.ListenAddr(simlink.Addr(i), 5000+move)}
			nodes[i] = start(t, configs[i])
			awaitMesh(t, 2*time.Second, nodes...)
			vote(t, nodes[0], nodes[1])
			vote(t, nodes[1], nodes[0])
		}
	})
}

// movingName resolves every name to one address, or fails while it has none.
type movingName struct{ ip atomic.Pointer[netip.Addr] }

func (m *movingName) LookupIPAddr(_ context.Context, name string) ([]net.IPAddr, error) {
	if ip := m.ip.Load(); ip != nil {
		return []net.IPAddr{{IP: ip.AsSlice()}}, nil
	}
	return nil, &net.DNSError{Err: "no such host", Name: name, IsNotFound: true}
}

func (*movingName) LookupTXT(context.Context, string) ([]string, error) { return nil, nil }

func TestBootstrapNameIsResolvedAgain(t *testing.T) {
	simulate(t, 0, func(t *testing.T, w *world) {
		name := &movingName{}
		resolver, err := madns.NewResolver(madns.WithDefaultResolver(name))
		require.NoError(t, err)
		seed, cfg := w.machine(0), w.machine(1)
		w.network.Bootstrap = addrs("/dns4/seed.test/udp/4747/quic-v1/p2p/" + idOf(t, seed).String())
		cfg.Libp2p = append(cfg.Libp2p, libp2p.MultiaddrResolver(swarm.ResolverFromMaDNS{Resolver: resolver}))
		first, n := start(t, seed), start(t, cfg)

		time.Sleep(10 * time.Minute)
		require.Len(t, n.Warnings(), 1)
		require.Contains(t, n.Warnings()[0], "seed.test")
		name.ip.Store(new(simlink.Addr(0)))
		w.awaitMember(5*time.Second, n, first.ID())
		hosttest.Eventually(t, time.Second, "the warning goes", func() bool { return len(n.Warnings()) == 0 })

		// The seed moves to another machine and remembers nobody.
		require.NoError(t, first.Close())
		moved := w.machine(2)
		moved.NodeKey = seed.NodeKey
		second := start(t, moved)
		time.Sleep(time.Minute)
		name.ip.Store(new(simlink.Addr(2)))
		w.awaitMember(10*time.Second, second, n.ID())
	})
}

func TestFollowersGetALogFromOneAddress(t *testing.T) {
	simulate(t, 0, func(t *testing.T, w *world) {
		seed, writer := w.machine(0), w.machine(1)
		w.network.Logs = []cascade.LogConfig{
			{Name: "blocks", Writers: []peer.ID{idOf(t, writer)}},
			{Name: "traces", Writers: []peer.ID{idOf(t, writer)}},
		}
		w.bootstrapFrom(seed)
		seed.NoFollow = true
		writer.Cascade.MaxFollowers = 2
		entry := start(t, seed)
		require.Empty(t, entry.Logs().Logs())
		written, err := start(t, writer).Logs().Log("blocks")
		require.NoError(t, err)
		bookmark, err := written.Append(t.Context(), []byte("one"), []byte("two"))
		require.NoError(t, err)

		var followed []*cascade.Log
		for i := range hosttest.Scaled(6, 3) {
			cfg := w.machine(2 + i)
			cfg.Network, cfg.Join, cfg.SkipLogs = nil, entry.Addrs()[0], []string{"traces"}
			logs := start(t, cfg).Logs().Logs()
			require.Len(t, logs, 1)
			followed = append(followed, logs[0])
		}
		ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
		defer cancel()
		for _, l := range followed {
			require.NoError(t, l.Wait(ctx, bookmark))
			require.Equal(t, written.Status().Digest, l.Status().Digest)
		}
	})
}
