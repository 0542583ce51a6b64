package heads

import (
	"context"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"
)

func TestSyncDoesNotWaitForARelayedPeer(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		cfg := nodeConfig{libp2p: []libp2p.Option{libp2p.EnableRelay()}}
		a, b, via := c.bare(cfg), c.bare(cfg), c.bare(cfg)
		service, err := relay.New(via.host)
		require.NoError(t, err)
		defer service.Close()
		a.connect(via)
		_, err = client.Reserve(t.Context(), b.host, peer.AddrInfo{ID: via.id(), Addrs: via.host.Addrs()})
		require.NoError(t, err)
		circuit := multiaddr.StringCast("/p2p/" + via.id().String() + "/p2p-circuit")
		require.NoError(t, a.host.Connect(t.Context(), peer.AddrInfo{ID: b.id(), Addrs: []multiaddr.Multiaddr{circuit}}))

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.NoError(t, a.join().Sync(ctx))
	})
}
