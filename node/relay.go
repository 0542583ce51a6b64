package node

import (
	"context"
	"errors"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/node/internal/relay"
)

func (c *Config) hidden() bool { return len(c.Sentries) > 0 }

func (c *Config) listens() bool { return !c.hidden() && (c.Listen == nil || len(c.Listen) > 0) }

func (c *Config) checkSentries() error {
	_, err := relay.GroupSentries(c.Sentries)
	return err
}

// relayPeers returns the node's sentries, and those whose sentry it is.
func (c *Config) relayPeers() (ids []peer.ID) {
	for _, addr := range c.Sentries {
		_, id := peer.SplitAddr(addr)
		ids = append(ids, id)
	}
	return append(ids, c.Serve...)
}

func (n *Node) checkRelays(c *Config) error {
	if c.hidden() && len(c.Serve) > 0 {
		return errors.New("a node that has sentries cannot be one: remove sentries or serve")
	}
	if slices.Contains(c.relayPeers(), n.ID()) {
		return errors.New("a node cannot be its own sentry: remove its peer ID from sentries and serve")
	}
	return nil
}

// newRelay comes before the host, which a hidden node must never have without it.
func (n *Node) newRelay() (err error) {
	if err := n.checkRelays(&n.cfg); err != nil {
		return err
	}
	if n.relay, err = relay.New(n.cfg.Sentries); err == nil {
		n.relay.SetRules(n.cfg.Serve, !n.cfg.NoRelay)
		n.policy.Hides, n.policy.Conceals = n.relay.Hides, n.relay.Serves
	}
	return err
}

func (n *Node) startRelay() error {
	return n.relay.Start(n.host, relay.Config{
		Store: n.identity, Members: n.membership, Trusted: n.limits.Trusted, Routing: n.routing,
		FindsRelays: n.cfg.listens() && n.withholds,
		Flush:       n.flushTo,
	})
}

// flushTo waits for the messages to a peer whose connection is to be replaced.
func (n *Node) flushTo(ctx context.Context, id peer.ID) {
	if entry, ok := n.identity.View().LookupPeer(id); ok {
		_ = n.broadcaster.Flush(ctx, entry.Key) // what does not arrive is counted in a Down event
	}
}

func (c collector) collectRelay(s series) {
	stats := c.node.relay.Stats()
	s.gauge("relays", "Sentries or relays to which this node has a tunnel.", float64(stats.Relays))
	s.gauge("relay_served", "Nodes that have a tunnel to this one.", float64(stats.Served))
	s.gauge("relay_circuits", "Circuits that this node carries for others.", float64(stats.Circuits))
	s.counter("relay_refusals_total", "Circuits that this node refused, or could not open.", stats.Refused)
	s.counter("relay_replaced_total", "Circuits of this node that a direct connection replaced.", stats.Replaced)
}
