package heads

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/wait"
)

const (
	maxOutbound = 32 // repair streams that one topic has open
	maxPushes   = 64 // announcements in one push; more become an exchange
	// spreadPeers is how many other peers are offered what an exchange brought.
	spreadPeers = 4

	minRetry = 250 * time.Millisecond
	maxRetry = 16 * time.Second
)

// repairQueue is one topic's work on the repair path. An idle peer has no
// entry, stream or goroutine.
type repairQueue struct {
	links    map[peer.ID]*link
	serving  map[peer.ID]int // inbound streams
	outbound int
	periodic time.Time
}

// link is the work for one peer, which is done on one stream at a time.
type link struct {
	exchange bool
	pushes   map[peer.ID]int // TTL by origin; the latest announcement is sent
	busy     bool
	greeting bool // no exchange has been tried since the peer connected or the topic was joined
	heard    bool // the peer opened a stream on this topic while ours was open
	retry    time.Duration
	notUntil time.Time
}

func (t *Topic) link(p peer.ID) *link {
	l := t.repair.links[p]
	if l == nil {
		l = &link{}
		t.repair.links[p] = l
	}
	wait.Signal(t.wake)
	return l
}

// greet queues an exchange with a peer that may or may not be on the topic. It
// skips a relayed one, to which a stream would wait for a direct connection.
func (t *Topic) greet(p peer.ID) {
	if !t.svc.connected(p) {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.link(p)
	l.exchange, l.greeting, l.retry, l.notUntil = true, true, 0, time.Time{}
}

// Sync waits until this node has tried once to exchange heads with each
// connected peer. Call it after Join, so that Latest has what they hold.
func (t *Topic) Sync(ctx context.Context) error {
	return t.await(ctx, func() bool {
		for _, l := range t.repair.links {
			if l.greeting {
				return false
			}
		}
		return true
	})
}

// forget removes a peer that has disconnected, unless it is back already.
func (t *Topic) forget(p peer.ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.svc.connected(p) {
		t.core.RemovePeer(p)
		wait.Signal(t.peersChanged)
	}
}

// addPeer checks under the lock, so that it cannot undo a forget.
func (t *Topic) addPeer(p peer.ID) {
	if t.svc.connected(p) {
		t.core.AddPeer(p)
	}
}

func (t *Topic) queuePush(e Event) {
	l := t.link(e.Peer)
	if len(l.pushes) >= maxPushes {
		l.exchange = true
		return
	}
	if l.pushes == nil {
		l.pushes = map[peer.ID]int{}
	}
	l.pushes[e.Announcement.Origin] = e.Announcement.TTL
}

// spread passes on what an exchange with p brought. Comparing digests is
// cheaper than pushing a late joiner's whole table at peers that have it.
func (t *Topic) spread(p peer.ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, other := range t.core.pick(spreadPeers, func(q peer.ID) bool { return q == p }) {
		t.link(other).exchange = true
	}
}

// repairDue starts what is due and returns when more will be. The caller holds the lock.
func (t *Topic) repairDue(now time.Time) time.Time {
	q := &t.repair
	if !now.Before(q.periodic) {
		for _, p := range t.core.pick(1, func(p peer.ID) bool { return q.links[p] != nil }) {
			t.link(p).exchange = true
		}
		interval := t.svc.cfg.RepairInterval
		q.periodic = now.Add(interval*3/4 + rand.N(interval/2+1))
	}
	next := q.periodic
	for p, l := range q.links {
		switch {
		case q.outbound >= maxOutbound:
			return next
		case l.busy:
		case now.Before(l.notUntil):
			next = earliest(next, l.notUntil)
		default:
			t.startRepair(p, l)
		}
	}
	return next
}

func (t *Topic) startRepair(p peer.ID, l *link) {
	var pushes []Announcement
	for origin, ttl := range l.pushes {
		if e := t.core.held.get(origin); e != nil && !t.core.has(p, e.version.id) {
			a := e.Announcement
			a.TTL = ttl
			pushes = append(pushes, a)
		}
	}
	exchange := l.exchange
	if !exchange && len(pushes) == 0 {
		delete(t.repair.links, p)
		return
	}
	l.exchange, l.pushes, l.busy, l.heard = false, nil, true, false
	t.repair.outbound++
	t.tasks.spawn(func() {
		// An exchange covers the pushes too.
		if exchange {
			t.endRepair(p, l, t.exchange(p))
		} else {
			t.endRepair(p, l, t.push(p, pushes))
		}
	})
}

// endRepair turns a failure into an exchange, which is retried for as long as
// the peer is connected and speaks the protocol.
func (t *Topic) endRepair(p peer.ID, l *link, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.repair.outbound--
	l.busy = false
	if l.greeting && (!l.exchange || err != nil) {
		l.greeting = false
		t.notify()
	}
	switch {
	case err == nil:
		l.retry = 0
	case errors.Is(err, errNotJoined) || !t.svc.connected(p) || !t.svc.speaksRepair(p):
		if !l.heard {
			t.core.RemovePeer(p)
		}
	default:
		log.Debugw("repair failed", "topic", t.name, "peer", p, "err", err)
		l.retry = min(max(2*l.retry, minRetry), maxRetry)
		l.exchange, l.notUntil = true, time.Now().Add(l.retry)
	}
	wait.Signal(t.wake)
}
