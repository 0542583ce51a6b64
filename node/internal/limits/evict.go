package limits

import (
	"net/netip"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
)

// newcomerTime is the time that a newcomer gets to show its card.
const newcomerTime = 10 * time.Second

type stranger struct {
	id     peer.ID
	subnet netip.Prefix
	age    time.Duration
	useful bool // some protocol has protected it
}

// Evict disconnects untrusted peers until no more than the limit remain.
func (m *Manager) Evict(h host.Host) {
	peers := h.Network().Peers()
	if len(peers) <= m.maxStrangers {
		return
	}
	var strangers []stranger
	useful := 0
	for _, p := range slices.DeleteFunc(peers, m.Trusted) {
		if conns := h.Network().ConnsToPeer(p); len(conns) > 0 {
			// Being useful spares at most half, or a newcomer would always go first.
			spared := useful < m.maxStrangers/2 && h.ConnManager().IsProtected(p, "")
			if spared {
				useful++
			}
			strangers = append(strangers, stranger{
				id:     p,
				subnet: subnet(endpoint(conns[0].RemoteMultiaddr()).Addr()),
				age:    time.Since(conns[0].Stat().Opened),
				useful: spared,
			})
		}
	}
	for len(strangers) > m.maxStrangers {
		i := nextToEvict(strangers)
		for _, c := range h.Network().ConnsToPeer(strangers[i].id) {
			_ = c.CloseWithError(network.ConnGarbageCollected)
		}
		m.evicted.Add(1)
		strangers = slices.Delete(strangers, i, i+1)
	}
}

// nextToEvict picks from the most crowded subnet, so that a flood from few addresses
// displaces only itself.
func nextToEvict(strangers []stranger) int {
	crowd := map[netip.Prefix]int{}
	for _, s := range strangers {
		crowd[s.subnet]++
	}
	worst := 0
	for i, s := range strangers {
		w := strangers[worst]
		if more := crowd[s.subnet] - crowd[w.subnet]; more > 0 || more == 0 && s.goesBefore(w) {
			worst = i
		}
	}
	return worst
}

// goesBefore spares useful peers, then newcomers (the newest longest),
// then those that have been here longest.
func (s stranger) goesBefore(o stranger) bool {
	settled := s.age >= newcomerTime
	switch {
	case s.useful != o.useful:
		return o.useful
	case settled != (o.age >= newcomerTime):
		return settled
	case settled:
		return s.age < o.age
	}
	return s.age > o.age
}
