package dial

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
)

// MaxRelays bounds the relays that count of those in one peer's addresses.
const MaxRelays = 8

// AnyCircuit is the address of every peer, for a host that dials through its sentries.
var AnyCircuit = multiaddr.StringCast("/p2p-circuit")

func circuitAt(addr multiaddr.Multiaddr) int {
	return slices.IndexFunc(addr, func(c multiaddr.Component) bool { return c.Code() == multiaddr.P_CIRCUIT })
}

// IsCircuit reports whether addr goes through a relay.
func IsCircuit(addr multiaddr.Multiaddr) bool { return circuitAt(addr) >= 0 }

// Relays returns the relays that addrs go through, in their order.
func Relays(addrs []multiaddr.Multiaddr) (relays []peer.AddrInfo) {
	for _, addr := range addrs {
		at, id := peer.SplitAddr(addr[:max(circuitAt(addr), 0)])
		i := slices.IndexFunc(relays, func(known peer.AddrInfo) bool { return known.ID == id })
		if id != "" && i < 0 && len(relays) < MaxRelays {
			i, relays = len(relays), append(relays, peer.AddrInfo{ID: id})
		}
		if i >= 0 && len(at) > 0 {
			relays[i].Addrs = append(relays[i].Addrs, at)
		}
	}
	return relays
}
