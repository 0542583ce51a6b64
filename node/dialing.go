package node

import (
	"slices"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/foggara/foggara/internal/dial"
)

// dialDefaults hands the choice of addresses to the policy, where the application's
// options and the announce setting leave it open.
func (n *Node) dialDefaults(c *libp2p.Config) error {
	n.policy.Resolver, n.policy.Explores, n.policy.PrefersTCP = c.MultiaddrResolver, n.explores, n.cfg.PreferTCP
	if c.DialRanker == nil {
		c.DialRanker = n.policy.Rank
	}
	switch {
	case c.AddrsFactory != nil:
	case n.cfg.Announce != nil:
		c.AddrsFactory = func([]multiaddr.Multiaddr) []multiaddr.Multiaddr { return slices.Clone(n.cfg.Announce) }
	default:
		n.withholds = true
		c.AddrsFactory = func(own []multiaddr.Multiaddr) []multiaddr.Multiaddr {
			return append(n.policy.Published(own), n.relay.Addrs()...)
		}
	}
	return nil
}

// explores keeps a validator that listens nowhere from showing its address to strangers.
func (n *Node) explores(id peer.ID) bool {
	return n.cfg.listens() || n.identity.View().Self().Key.IsZero() || n.limits.Trusted(id)
}

// Addrs returns the addresses at which others can dial the node, each ending in
// /p2p/ID. The first is the best to pass on: public ones come first, then private
// and loopback ones, then those through a relay, and of each kind QUIC comes first.
func (n *Node) Addrs() []multiaddr.Multiaddr {
	addrs := n.host.Addrs()
	// The operator also sees the private addresses that peers are not told.
	if all, ok := n.plainHost.(interface{ AllAddrs() []multiaddr.Multiaddr }); ok && n.withholds {
		addrs = multiaddr.Unique(append(addrs, all.AllAddrs()...))
	}
	if len(addrs) == 0 {
		return nil
	}
	addrs, _ = peer.AddrInfoToP2pAddrs(&peer.AddrInfo{ID: n.ID(), Addrs: addrs})
	rank := func(addr multiaddr.Multiaddr) int {
		r := 2 * int(dial.ScopeOf(addr))
		if _, err := addr.ValueForProtocol(multiaddr.P_QUIC_V1); err != nil { // also on the way to a relay
			r++
		}
		if dial.IsCircuit(addr) {
			r += 2 * int(dial.Loopback+1)
		}
		return r
	}
	slices.SortStableFunc(addrs, func(a, b multiaddr.Multiaddr) int { return rank(a) - rank(b) })
	return addrs
}

// addressWarning is for a node that listens on every IPv4 interface of a machine that has none.
func (n *Node) addressWarning() string {
	listening := n.host.Network().ListenAddresses()
	isIPv6 := func(addr multiaddr.Multiaddr) bool { return addr[0].Code() == multiaddr.P_IP6 }
	if n.cfg.Announce != nil || !slices.ContainsFunc(listening, manet.IsIPUnspecified) || slices.ContainsFunc(listening, isIPv6) || !onlyIPv6() {
		return ""
	}
	return "this machine has only IPv6 addresses, and the node listens only on IPv4: add /ip6/::/udp/4747/quic-v1 to listen"
}
