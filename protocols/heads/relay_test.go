package heads

import (
	"context"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
)

func TestSyncDoesNotWaitForARelayedPeer(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		cfg := nodeConfig{libp2p: []libp2p.Option{libp2p.EnableRelay()}}
		a, b, via := c.bare(cfg), c.bare(cfg), c.bare(cfg)
		defer hosttest.ConnectByRelay(t, a.host, b.host, via.host).Close()

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.NoError(t, a.join().Sync(ctx))
	})
}
