package limits

import (
	"net/netip"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// New handshakes from one subnet.
const (
	subnetRate        = 16 // a second, once the burst is spent
	subnetBurst       = 256
	burstPerValidator = 8
	maxRatedSubnets   = 4096 // the one quiet longest is forgotten

	handshakeCost = time.Second / subnetRate
)

// rates is a token bucket for each subnet, kept as the time at which it is full
// again. Unlike libp2p's, their number is bounded and their size follows the set.
type rates struct {
	fullAt *simplelru.LRU[netip.Prefix, time.Time]
}

func newRates() (rates, error) {
	fullAt, err := simplelru.NewLRU[netip.Prefix, time.Time](maxRatedSubnets, nil)
	return rates{fullAt}, err
}

// spent is how many handshakes the subnet has not yet earned back.
func (r rates) spent(subnet netip.Prefix) int { return int(r.debt(subnet) / handshakeCost) }

func (r rates) debt(subnet netip.Prefix) time.Duration {
	fullAt, _ := r.fullAt.Get(subnet)
	return max(time.Until(fullAt), 0)
}

// allow counts a handshake, unless the subnet has spent its burst.
func (r rates) allow(subnet netip.Prefix, burst int) bool {
	if r.spent(subnet) >= burst {
		return false
	}
	r.fullAt.Add(subnet, time.Now().Add(r.debt(subnet)+handshakeCost))
	return true
}
