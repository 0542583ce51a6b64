package dial

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
)

// maxWorked bounds the addresses that a host remembers having reached.
const maxWorked = 4096

// Policy is what every Dialer of one host shares: which addresses it uses, and in
// what order. It is made before the host, which takes Rank and Published as options.
// A host without one uses every address that it is given.
type Policy struct {
	// Resolver is the host's.
	Resolver network.MultiaddrDNSResolver
	// Explores reports whether the host may dial a peer that it has only heard of.
	Explores func(peer.ID) bool
	// Hides reports whether the host reaches a peer only through its sentries, and
	// Conceals whether the host is a peer's sentry.
	Hides, Conceals func(peer.ID) bool
	// PrefersTCP gives TCP addresses a head start.
	PrefersTCP bool

	own []netip.Addr // of this machine

	mu       sync.Mutex
	expected met // also by the configuration, and in the last run
	met      met
	worked   *simplelru.LRU[string, struct{}]
}

// NewPolicy returns the Policy of a host that has met nobody.
func NewPolicy() *Policy {
	p := &Policy{own: InterfaceIPs()}
	p.worked, _ = simplelru.NewLRU[string, struct{}](maxWorked, nil) // fails only for a size below 1
	return p
}

// InterfaceIPs returns this machine's addresses, or none if it may not list them.
func InterfaceIPs() (ips []netip.Addr) {
	addrs, _ := net.InterfaceAddrs()
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			ips = append(ips, prefix.Addr())
		}
	}
	return ips
}

// withPolicy is a host that brings its Policy to every protocol that runs on it.
type withPolicy struct {
	host.Host
	policy *Policy
}

// Attach returns h in a form for which For finds p.
func (p *Policy) Attach(h host.Host) host.Host {
	h.Network().Notify(&network.NotifyBundle{ConnectedF: func(_ network.Network, conn network.Conn) {
		addr := conn.RemoteMultiaddr()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.met.add(p.networkOf(addr))
		p.expected.add(p.networkOf(addr))
		if conn.Stat().Direction == network.DirOutbound {
			p.worked.Add(string(addr.Bytes()), struct{}{})
		}
	}})
	return withPolicy{h, p}
}

// networkOf takes a peer at one of this machine's addresses to be on loopback.
func (p *Policy) networkOf(remote multiaddr.Multiaddr) netip.Prefix {
	if slices.Contains(p.own, IP(remote)) {
		return loopback
	}
	return networkOf(remote)
}

// Expect counts as met the networks of addresses that the operator gave, and those
// that Met returned in an earlier run. A DNS name could lead anywhere.
func (p *Policy) Expect(addrs []multiaddr.Multiaddr, networks []netip.Prefix) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, addr := range addrs {
		if IP(addr).IsValid() {
			p.expected.add(p.networkOf(addr))
		}
	}
	for _, network := range networks {
		p.expected.add(network)
	}
}

// Met returns the networks on which the host has had a connection.
func (p *Policy) Met() []netip.Prefix {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.met.list()
}

// Published returns those of the host's own addresses that it tells others.
func (p *Policy) Published(own []multiaddr.Multiaddr) []multiaddr.Multiaddr {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.expected.publishes(own)
}

// Dialable returns those of the addresses from a peer that the host may dial.
func (p *Policy) Dialable(addrs []multiaddr.Multiaddr) []multiaddr.Multiaddr {
	if p == nil {
		return addrs
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(addrs), func(addr multiaddr.Multiaddr) bool { return !p.expected.dials(addr) })
}

// Tellable returns those of another peer's addresses that can mean something at
// the far end of conn.
func (p *Policy) Tellable(conn network.Conn, about peer.AddrInfo) []multiaddr.Multiaddr {
	if p == nil {
		return about.Addrs
	}
	scope, concealed := scopeOf(p.networkOf(conn.RemoteMultiaddr())), p.Conceals != nil && p.Conceals(about.ID)
	return slices.DeleteFunc(slices.Clone(about.Addrs), func(addr multiaddr.Multiaddr) bool {
		return ScopeOf(addr) > scope || addr.Equal(AnyCircuit) || concealed && !IsCircuit(addr)
	})
}

// MayExplore reports whether the host may dial a peer that it has only heard of.
func (p *Policy) MayExplore(id peer.ID) bool { return p == nil || p.Explores == nil || p.Explores(id) }

func (p *Policy) hides(id peer.ID) bool { return p != nil && p.Hides != nil && p.Hides(id) }

// Rank is the host's network.DialRanker.
func (p *Policy) Rank(addrs []multiaddr.Multiaddr) []network.AddrDelay {
	p.mu.Lock()
	defer p.mu.Unlock()
	return rank(addrs, func(addr multiaddr.Multiaddr) bool { return p.worked.Contains(string(addr.Bytes())) }, p.PrefersTCP, time.Now())
}
