package cascade

import (
	"context"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/simlink"
)

type routingTo struct{ *node }

func (r routingTo) FindPeer(context.Context, peer.ID) (peer.AddrInfo, error) {
	return *host.InfoFromHost(r.host), nil
}

func TestStaleAddressDoesNotKeepTheRoutingFromBeingAsked(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.writer()
		writer.write("a", 10)
		n := c.add(func(cfg *Config) { cfg.Routing = routingTo{writer} })
		n.host.Peerstore().AddAddr(writer.id, simlink.ListenAddr(simlink.Addr(99), 4747), time.Hour)
		n.open(writer.Config()).until(3*time.Second, "the records", func(st Status) bool { return st.Applied == 10 })
	})
}
