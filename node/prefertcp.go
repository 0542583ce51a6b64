package node

import (
	"context"

	"github.com/libp2p/go-libp2p"

	"github.com/foggara/foggara/node/internal/prefertcp"
)

// tcpGater comes after the options that set a gater.
func (n *Node) tcpGater(c *libp2p.Config) error {
	if n.cfg.PreferTCP {
		c.ConnectionGater = n.toTCP.Gater(c.ConnectionGater)
	}
	return nil
}

func (n *Node) startMovingToTCP() {
	if n.cfg.PreferTCP {
		cfg := prefertcp.Config{Host: n.host, IsMember: n.membership.IsMember, Flush: n.flushTo}
		n.spawn(func(ctx context.Context) { n.toTCP.Run(ctx, cfg) })
	}
}
