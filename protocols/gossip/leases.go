package gossip

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	leaseTime = 10 * time.Minute
	// minExtension is longer than a message can be under way, so that a lease which
	// comes back around a cycle is no news, and every lease ends unless it is renewed.
	minExtension = 15 * time.Second

	// Other nodes' leases are taken up to maxHeard topics, and this node's own up to maxTopics.
	maxHeard  = 128
	maxTopics = 256

	maxTopicName   = 255
	reservedPrefix = "/foggara/"
)

func checkTopic(name string) error {
	switch {
	case name == "" || len(name) > maxTopicName || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return fmt.Errorf("%w: use 1 to %d bytes of UTF-8 without control characters", ErrInvalidTopic, maxTopicName)
	case strings.HasPrefix(name, reservedPrefix):
		return fmt.Errorf("%w: names that start with %s are reserved, so use another", ErrInvalidTopic, reservedPrefix)
	}
	return nil
}

type lease struct {
	since, until time.Time
	from         peer.ID // who last extended it; empty for this node
	version      uint64
}

// leases is the core: the topics that a node relays, and what its neighbours have
// yet to hear of them.
type leases struct {
	topics  map[string]lease
	version uint64 // grows with each piece of news
}

// hear takes a neighbour's lease, and reports whether it is news.
func (l *leases) hear(from peer.ID, topic string, left time.Duration, now time.Time) bool {
	held, ok := l.topics[topic]
	until := now.Add(min(left, leaseTime))
	if left < minExtension || ok && until.Sub(held.until) < minExtension || !ok && len(l.topics) >= maxHeard {
		return false
	}
	l.extend(from, topic, until, now)
	return true
}

// use renews the lease of a topic that this node uses, once it is half spent.
func (l *leases) use(topic string, now time.Time) (news bool, err error) {
	switch held, ok := l.topics[topic]; {
	case !ok && len(l.topics) >= maxTopics:
		return false, fmt.Errorf("%w: this node carries %d, and each stays for up to %v after its last use", ErrTooManyTopics, maxTopics, leaseTime)
	case ok && held.until.Sub(now) > leaseTime/2:
		return false, nil
	}
	l.extend("", topic, now.Add(leaseTime), now)
	return true, nil
}

func (l *leases) extend(from peer.ID, topic string, until, now time.Time) {
	held, ok := l.topics[topic]
	if !ok {
		held.since = now
	}
	if l.topics == nil {
		l.topics = map[string]lease{}
	}
	l.version++
	l.topics[topic] = lease{held.since, until, from, l.version}
}

// expire drops the leases that have ended, and returns the other topics.
func (l *leases) expire(now time.Time) []string {
	maps.DeleteFunc(l.topics, func(_ string, held lease) bool { return !held.until.After(now) })
	return slices.Collect(maps.Keys(l.topics))
}

// news returns the time left on each lease that has changed since a neighbour was
// told that version. One that was told nothing may have restarted, and hears its own too.
func (l *leases) news(to peer.ID, told uint64, now time.Time) map[string]time.Duration {
	news := map[string]time.Duration{}
	for topic, held := range l.topics {
		if left := held.until.Sub(now); held.version > told && (held.from != to || told == 0) && left >= minExtension {
			news[topic] = left
		}
	}
	return news
}
