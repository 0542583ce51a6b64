package dial

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

// Scope is how far from its machine an address means anything.
type Scope int

// The scopes, from the widest. A DNS name counts as public.
const (
	Public Scope = iota
	Private
	Loopback
)

// maxMet bounds the private networks that a host remembers having met peers on.
const maxMet = 512

var (
	internet = netip.MustParsePrefix("0.0.0.0/0")
	loopback = netip.MustParsePrefix("127.0.0.0/8")
	// Overlay networks spread their nodes over the whole of this range.
	carrierGrade = netip.MustParsePrefix("100.64.0.0/10")
)

// ScopeOf returns the scope of addr.
func ScopeOf(addr multiaddr.Multiaddr) Scope { return scopeOf(networkOf(addr)) }

func scopeOf(network netip.Prefix) Scope {
	switch network {
	case internet:
		return Public
	case loopback:
		return Loopback
	}
	return Private
}

// IP returns the IP address that addr starts with, or the zero Addr.
func IP(addr multiaddr.Multiaddr) netip.Addr {
	raw, _ := manet.ToIP(addr)
	ip, _ := netip.AddrFromSlice(raw)
	return ip.Unmap()
}

// networkOf takes a private address to be one of a /16, or in IPv6 of a /48.
func networkOf(addr multiaddr.Multiaddr) netip.Prefix {
	switch ip := IP(addr); {
	case ip.IsLoopback(), ip.IsUnspecified():
		return loopback
	case len(addr) > 0 && !ip.IsValid() && manet.IsPrivateAddr(addr): // localhost
		return loopback
	case carrierGrade.Contains(ip):
		return carrierGrade
	case !ip.IsPrivate() && !ip.IsLinkLocalUnicast():
		return internet
	case ip.Is4():
		return netip.PrefixFrom(ip, 16).Masked()
	default:
		return netip.PrefixFrom(ip, 48).Masked()
	}
}

// met is the networks on which a host has met peers. It decides which addresses
// are used, so that private ones stay off the internet: to a hosting provider,
// dialing strangers' private addresses looks like a scan.
type met struct {
	networks map[netip.Prefix]struct{}
	scopes   [Loopback + 1]bool
}

func (m *met) add(network netip.Prefix) {
	if m.networks == nil {
		m.networks = map[netip.Prefix]struct{}{}
	}
	if m.scopes[scopeOf(network)] = true; len(m.networks) < maxMet || scopeOf(network) != Private {
		m.networks[network] = struct{}{}
	}
}

func (m *met) list() []netip.Prefix {
	return slices.SortedFunc(maps.Keys(m.networks), netip.Prefix.Compare)
}

// dials reports whether to dial an address that a peer gave. A host that has met
// nobody further away than a scope dials all of it.
func (m *met) dials(addr multiaddr.Multiaddr) bool {
	network := networkOf(addr)
	_, known := m.networks[network]
	return known || !slices.Contains(m.scopes[:scopeOf(network)], true)
}

// publishes returns those of a host's own addresses that it tells others.
func (m *met) publishes(own []multiaddr.Multiaddr) []multiaddr.Multiaddr {
	wider := m.scopes
	// Having a public address, a host can expect its first peer to come from there.
	wider[Public] = wider[Public] || slices.ContainsFunc(own, func(a multiaddr.Multiaddr) bool { return ScopeOf(a) == Public })
	return slices.DeleteFunc(slices.Clone(own), func(addr multiaddr.Multiaddr) bool {
		scope := ScopeOf(addr)
		return !m.scopes[scope] && slices.Contains(wider[:scope], true)
	})
}
