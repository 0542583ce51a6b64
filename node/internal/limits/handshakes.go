package limits

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"sync"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/dial"
)

// Inbound handshakes in progress. The open places grow with the set, since at a
// first start no validator's address is known and all may share one.
const (
	reservedHandshakes = 4   // for a trusted peer, at each of its UDP endpoints and IP addresses
	subnetHandshakes   = 32  // from one subnet, plus one per validator
	openHandshakes     = 256 // from anywhere, plus two per validator
)

// place is something of which handshakes are counted: a reserved endpoint (with
// port 0, a whole IP address), a subnet, or with neither the open places as a whole.
type place struct {
	reserved netip.AddrPort
	subnet   netip.Prefix
	// QUIC has open places of its own, since idle TCP connections are so cheap.
	quic bool
}

func openPlaces(from netip.AddrPort) (all, near place) {
	quic := from.Port() != 0
	return place{quic: quic}, place{quic: quic, subnet: subnet(from.Addr())}
}

// handshakes admits connections whose peer is not known yet.
type handshakes struct {
	mu         sync.Mutex
	reserved   map[netip.AddrPort]int
	validators int
	used       map[place]int
	rates      rates
}

func (h *handshakes) reserve(peers []peer.AddrInfo, validators int) {
	reserved := map[netip.AddrPort]int{}
	own := map[netip.AddrPort]struct{}{}
	for _, p := range peers {
		clear(own)
		for _, addr := range p.Addrs {
			if at := endpoint(addr); at.IsValid() {
				own[at], own[anyPort(at)] = struct{}{}, struct{}{}
			}
		}
		for at := range own {
			reserved[at] += reservedHandshakes
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.reserved, h.validators = reserved, validators
}

// enter takes the most exclusive place that a handshake from there may have.
func (h *handshakes) enter(from netip.AddrPort) (leave func(), err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, at := range []netip.AddrPort{from, anyPort(from)} {
		if p := (place{reserved: at}); h.used[p] < h.reserved[at] {
			return h.take(p), nil
		}
	}
	all, near := openPlaces(from)
	if h.used[all] >= openHandshakes+2*h.validators ||
		h.used[near] >= subnetHandshakes+h.validators && !from.Addr().IsLoopback() {
		return nil, fmt.Errorf("too many handshakes in progress to admit %s: %w", from.Addr(), network.ErrResourceLimitExceeded)
	}
	if h.rated(from) && !h.rates.allow(near.subnet, h.burst()) {
		return nil, fmt.Errorf("too many new connections from %s: %w", near.subnet, network.ErrResourceLimitExceeded)
	}
	return h.take(all, near), nil
}

// rated reports whether handshakes from there are held to a rate. A trusted
// peer's IP address is not, or its neighbours could spend what it needs.
func (h *handshakes) rated(from netip.AddrPort) bool {
	return from.IsValid() && !from.Addr().IsLoopback() && h.reserved[anyPort(from)] == 0
}

// burst lets the whole set dial from one address that is not known yet.
func (h *handshakes) burst() int { return subnetBurst + burstPerValidator*h.validators }

func (h *handshakes) take(places ...place) (leave func()) {
	for _, p := range places {
		h.used[p]++
	}
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		for _, p := range places {
			if h.used[p]--; h.used[p] == 0 {
				delete(h.used, p)
			}
		}
	}
}

// VerifySourceAddress implements network.ResourceManager. A QUIC source address
// can be forged, so only the first half of any kind of place, and of a subnet's
// burst, goes to sources that have not answered a retry, which costs a round trip.
func (m *Manager) VerifySourceAddress(addr net.Addr) bool {
	from, err := netip.ParseAddrPort(addr.String())
	if err != nil {
		return true
	}
	from = netip.AddrPortFrom(from.Addr().Unmap(), from.Port())
	h := &m.handshakes
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, at := range []netip.AddrPort{from, anyPort(from)} {
		if used, places := h.used[place{reserved: at}], h.reserved[at]; used < places {
			return used >= places/2
		}
	}
	all, near := openPlaces(from)
	return h.used[all] >= openHandshakes/2+h.validators || h.used[near] >= (subnetHandshakes+h.validators)/2 ||
		h.rated(from) && h.rates.spent(near.subnet) >= h.burst()/2
}

// endpoint returns addr's IP address, and its port if that identifies the peer:
// QUIC dials from the port that it listens on, TCP does not.
func endpoint(addr multiaddr.Multiaddr) netip.AddrPort {
	ip := dial.IP(addr)
	if !ip.IsValid() {
		return netip.AddrPort{}
	}
	udp, _ := addr.ValueForProtocol(multiaddr.P_UDP)
	port, _ := strconv.ParseUint(udp, 10, 16)
	return netip.AddrPortFrom(ip, uint16(port))
}

func anyPort(at netip.AddrPort) netip.AddrPort { return netip.AddrPortFrom(at.Addr(), 0) }
