package simlink

import "net/netip"

// SetLink changes the direction from one address to another.
func (n *Net) SetLink(from, to netip.Addr, l Link) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.path(from, to).link = l
}

// SetBandwidth changes ip's uplink and downlink. Zero is DefaultBandwidth.
func (n *Net) SetBandwidth(ip netip.Addr, bitsPerSecond int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.shape(ip, n.endpoint(ip), bitsPerSecond)
}

// Cut drops every packet from one address to another, in that direction only.
func (n *Net) Cut(from, to netip.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.path(from, to).cut = true
}

// Partition cuts both directions between addresses of different groups. An
// address in no group still reaches everyone. Earlier cuts stay.
func (n *Net) Partition(groups ...[]netip.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for i, group := range groups {
		for _, other := range groups[:i] {
			for _, a := range group {
				for _, b := range other {
					n.path(a, b).cut = true
					n.path(b, a).cut = true
				}
			}
		}
	}
}

// Isolate drops every packet to and from ip until Rejoin or Heal.
func (n *Net) Isolate(ip netip.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.endpoint(ip).isolated = true
}

// Rejoin undoes Isolate. Other cuts stay.
func (n *Net) Rejoin(ip netip.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.endpoint(ip).isolated = false
}

// Heal undoes every Cut, Partition and Isolate. Firewalls stay.
func (n *Net) Heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, p := range n.paths {
		p.cut = false
	}
	for _, s := range n.endpoints {
		s.isolated = false
	}
}

// Crash silences the sockets now open at ip for good and frees their ports, so
// the hosts there can be closed without a peer hearing a goodbye. Sockets
// opened later work as usual.
func (n *Net) Crash(ip netip.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	clear(n.endpoint(ip).sockets)
}

// Firewall makes ip hear only from the addresses and ports that it sends to
// from now on: a node that can dial but cannot be dialled.
func (n *Net) Firewall(ip netip.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if s := n.endpoint(ip); s.contacted == nil {
		s.contacted = map[netip.AddrPort]bool{}
	}
}

// isCut reports whether a cut lies between two existing endpoints.
func (n *Net) isCut(from, to netip.Addr) bool {
	return n.endpoints[from].isolated || n.endpoints[to].isolated || n.path(from, to).cut
}
