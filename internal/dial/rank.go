package dial

import (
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

// rank orders a peer's addresses. Where there are more than one dial can try, those
// that have worked go first and the others take turns, or silent ones could hold
// every place at every try. The clock picks the turn, since libp2p also ranks for
// callers that only join a dial in progress.
func rank(addrs []multiaddr.Multiaddr, worked func(multiaddr.Multiaddr) bool, now time.Time) []network.AddrDelay {
	if len(addrs) <= parallelDials {
		return swarm.DefaultDialRanker(addrs)
	}
	var first, others []multiaddr.Multiaddr
	for _, addr := range slices.SortedFunc(slices.Values(addrs), multiaddr.Multiaddr.Compare) {
		if worked(addr) && len(first) < parallelDials/4 {
			first = append(first, addr)
		} else {
			others = append(others, addr)
		}
	}
	turn := int(uint64(now.UnixNano()/int64(silentTimeout)) * uint64(parallelDials-len(first)) % uint64(len(others)))
	order := slices.Concat(first, others[turn:], others[:turn])

	ranked := swarm.DefaultDialRanker(order[:parallelDials])
	var last time.Duration
	for _, each := range ranked {
		last = max(last, each.Delay)
	}
	for _, addr := range order[parallelDials:] {
		last += time.Millisecond
		ranked = append(ranked, network.AddrDelay{Addr: addr, Delay: last})
	}
	return ranked
}
