package dial

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/multiformats/go-multiaddr"
)

// libp2p dials at most parallelDials addresses of a peer at once, and waits
// silentTimeout for one that does not answer.
const (
	parallelDials = 8
	silentTimeout = 5 * time.Second
)

// A relay is tried once a peer's own addresses have had directTime, and each further
// one relayGap later. Two of the places are kept for them.
const (
	directTime  = time.Second
	relayGap    = 500 * time.Millisecond
	relayPlaces = 2
)

// tcpHeadStart covers the three round trips of a TCP handshake on a long path.
const tcpHeadStart = time.Second

// rank orders a peer's addresses. Where there are more than one dial can try, those
// that have worked go first and the others take turns, or silent ones could hold
// every place at every try. The clock picks the turn, since libp2p also ranks for
// callers that only join a dial in progress.
func rank(addrs []multiaddr.Multiaddr, worked func(multiaddr.Multiaddr) bool, tcpFirst bool, now time.Time) []network.AddrDelay {
	var first, others, circuits []multiaddr.Multiaddr
	for _, addr := range slices.SortedFunc(slices.Values(addrs), multiaddr.Multiaddr.Compare) {
		switch {
		case IsCircuit(addr):
			circuits = append(circuits, addr)
		case worked(addr) && len(first) < parallelDials/4:
			first = append(first, addr)
		default:
			others = append(others, addr)
		}
	}
	places := parallelDials - min(len(circuits), relayPlaces)
	turn := uint64(now.UnixNano()/int64(silentTimeout)) * uint64(places-len(first)) % uint64(max(len(others), 1))
	direct := slices.Concat(first, others[turn:], others[:turn])
	places = min(places, len(direct))

	ranked, lead := rankTransports(direct[:places], tcpFirst)
	var last time.Duration
	for _, each := range ranked {
		last = max(last, each.Delay)
	}
	// In random order, which spreads the load and passes over a relay that hangs.
	for i, at := range rand.Perm(len(circuits)) {
		if i > 0 {
			last += relayGap
		} else if places > 0 {
			last = max(last, lead+directTime)
		}
		ranked = append(ranked, network.AddrDelay{Addr: circuits[at], Delay: last})
	}
	for _, addr := range direct[places:] {
		last += time.Millisecond
		ranked = append(ranked, network.AddrDelay{Addr: addr, Delay: last})
	}
	return ranked
}

// rankTransports also returns the head start that it gave to TCP.
func rankTransports(addrs []multiaddr.Multiaddr, tcpFirst bool) ([]network.AddrDelay, time.Duration) {
	if !tcpFirst || !slices.ContainsFunc(addrs, IsTCP) {
		return swarm.DefaultDialRanker(addrs), 0
	}
	ranked := swarm.DefaultDialRanker(slices.DeleteFunc(slices.Clone(addrs), func(addr multiaddr.Multiaddr) bool { return !IsTCP(addr) }))
	for _, each := range swarm.DefaultDialRanker(slices.DeleteFunc(addrs, IsTCP)) {
		each.Delay += tcpHeadStart
		ranked = append(ranked, each)
	}
	return ranked, tcpHeadStart
}

// IsTCP reports whether addr is a direct one on TCP, with or without a WebSocket.
func IsTCP(addr multiaddr.Multiaddr) bool { return isDirectBy(addr, multiaddr.P_TCP) }

// IsQUIC reports whether addr is a direct one on QUIC.
func IsQUIC(addr multiaddr.Multiaddr) bool { return isDirectBy(addr, multiaddr.P_QUIC_V1) }

func isDirectBy(addr multiaddr.Multiaddr, code int) bool {
	return !IsCircuit(addr) && slices.ContainsFunc(addr, func(c multiaddr.Component) bool { return c.Code() == code })
}
