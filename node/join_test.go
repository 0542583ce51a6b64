package node

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/multiformats/go-multiaddr"
	madns "github.com/multiformats/go-multiaddr-dns"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
)

func TestJoinTakesTheNetworkOnce(t *testing.T) {
	simulate(t, 2, func(t *testing.T, w *world) {
		description, err := w.network.Marshal()
		require.NoError(t, err)
		description = append([]byte("# as the operator wrote it\n"), description...)
		seed, cfg := w.validator(0), w.validator(1)
		seed.Network, seed.Home, cfg.Network, cfg.Home = nil, t.TempDir(), nil, t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(seed.Home, networkName), description, 0o600))
		cfg.Join = multiaddr.StringCast(fmt.Sprintf("%s/p2p/%s", seed.Listen[0], idOf(t, seed)))

		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err = New(ctx, cfg)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, err, "cannot join")

		// The peer to join starts last.
		started := make(chan *Node)
		time.AfterFunc(time.Minute, func() { n, _ := New(context.Background(), seed); started <- n })
		n, first := start(t, cfg), <-started
		require.True(t, n.Joined())
		require.Equal(t, w.network.Fingerprint(), n.Network().Fingerprint())
		awaitMesh(t, 2*time.Second, first, n)
		require.NoError(t, n.Close())
		require.NoError(t, first.Close())

		other := w.machine(2)
		other.Network = &Network{Name: "other"}
		cfg.Join = start(t, other).Addrs()[0]
		n = start(t, cfg)
		require.False(t, n.Joined())
		hosttest.Eventually(t, 2*time.Second, "a warning names the other network", func() bool {
			return strings.Contains(strings.Join(n.Warnings(), "\n"), `"other"`)
		})
		saved, err := os.ReadFile(filepath.Join(cfg.Home, networkName))
		require.NoError(t, err)
		require.Equal(t, string(description), string(saved))
	})
}

// peerList resolves every /dnsaddr name to its entries.
func peerList(t *testing.T, cfg *Config, entries ...string) {
	for i := range entries {
		entries[i] = "dnsaddr=" + entries[i]
	}
	resolver, err := madns.NewResolver(madns.WithDefaultResolver(&madns.MockResolver{TXT: map[string][]string{"_dnsaddr.seeds.test": entries}}))
	require.NoError(t, err)
	cfg.Libp2p = append(cfg.Libp2p, libp2p.MultiaddrResolver(swarm.ResolverFromMaDNS{Resolver: resolver}))
}

func TestJoinPassesOverWrongEntries(t *testing.T) {
	for name, join := range map[string]func(seed peer.ID, entries []string) []string{
		"a list":            func(peer.ID, []string) []string { return []string{"/dnsaddr/seeds.test"} },
		"one peer's name":   func(seed peer.ID, _ []string) []string { return []string{"/dnsaddr/seeds.test/p2p/" + seed.String()} },
		"several addresses": func(_ peer.ID, entries []string) []string { return entries },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 0, func(t *testing.T, w *world) {
				seed, wrong, cfg := w.machine(0), w.machine(1), w.machine(2)
				wrong.NoDHT = true
				start(t, wrong)
				id := idOf(t, seed)
				entries := []string{
					fmt.Sprint(wrong.Listen[0], "/p2p/", id),
					fmt.Sprint("/ip4/10.0.9.1/udp/1/webrtc-direct/p2p/", id),
					fmt.Sprint(simlink.ListenAddr(simlink.Addr(9), 1), "/p2p/", idOf(t, w.machine(9))),
					fmt.Sprint(seed.Listen[0], "/p2p/", id),
				}
				cfg.Network, cfg.JoinAlso = nil, addrs(join(id, entries)...)
				peerList(t, &cfg, entries...)
				started := make(chan *Node)
				time.AfterFunc(time.Minute, func() { n, _ := New(context.Background(), seed); started <- n })
				n, first := start(t, cfg), <-started
				require.True(t, n.Joined())
				w.awaitMember(2*time.Second, n, id)

				// The list stays a bootstrap address.
				require.NoError(t, first.Close())
				w.awaitMember(15*time.Second, start(t, seed), n.ID())
			})
		})
	}
}

func TestAJoinerGetsTheSetInForce(t *testing.T) {
	simulate(t, 3, func(t *testing.T, w *world) {
		later := w.network.Validators
		later[2].Name = "added later"
		w.network.Validators = later[:2]
		seed, cfg := start(t, w.validator(0)), w.validator(2)
		require.NoError(t, seed.SetValidators(later))
		cfg.Network, cfg.Home, cfg.Join = nil, t.TempDir(), seed.Addrs()[0]
		for range 2 {
			n := start(t, cfg)
			require.Equal(t, later, n.Identity().Validators())
			require.Equal(t, w.network.Fingerprint(), n.Network().Fingerprint())
			awaitMesh(t, 2*time.Second, seed, n)
			require.Empty(t, n.Warnings())
			require.NoError(t, n.Close())
		}
	})
}
