package gossip

import (
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// minCost is what a small message counts for, since its signature is the work.
const minCost = 1 << 10

// relayLimit bounds the traffic on topics that a node carries only for others.
type relayLimit struct {
	bytes      *rate.Limiter
	backlog    backlog
	subscribed atomic.Pointer[[]string] // on the host's gossipsub, by anyone
	dropped    atomic.Uint64
}

func newByteLimiter(perSecond int) *rate.Limiter {
	return rate.NewLimiter(rate.Limit(perSecond), max(perSecond, MaxSize))
}

func (l *relayLimit) exempt(topics []string) { l.subscribed.Store(&topics) }

func (l *relayLimit) allows(topic string, size int) bool {
	if own := l.subscribed.Load(); own != nil && slices.Contains(*own, topic) {
		return true
	}
	if (size <= smallSize || !l.backlog.full()) && l.bytes.AllowN(time.Now(), min(max(size, minCost), MaxSize)) {
		return true
	}
	l.dropped.Add(1)
	return false
}
