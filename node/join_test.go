package node

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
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
