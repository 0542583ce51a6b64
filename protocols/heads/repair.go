package heads

import (
	"context"
	"errors"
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
	work     map[peer.ID]*peerWork
	serving  map[peer.ID]int // inbound streams
	outbound int
}

// peerWork is the work for one peer, which is done on one stream at a time.
type peerWork struct {
	exchange bool
	pushes   map[peer.ID]int // TTL by origin; the latest announcement is sent
	busy     bool
	greeting bool // no exchange has been tried since the peer connected or the topic was joined
	heard    bool // the peer opened a stream on this topic while ours was open
	retry    wait.Backoff
	notUntil time.Time
}

func (t *Topic) workFor(p peer.ID) *peerWork {
	w := t.repair.work[p]
	if w == nil {
		w = &peerWork{}
		t.repair.work[p] = w
	}
	wait.Signal(t.wake)
	return w
}

// greet queues an exchange with a peer that may or may not be on the topic. It
// skips a relayed one, to which a stream would wait for a direct connection.
func (t *Topic) greet(p peer.ID) {
	if !t.svc.connected(p) {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	w := t.workFor(p)
	w.exchange, w.greeting, w.retry, w.notUntil = true, true, wait.Backoff{}, time.Time{}
}

// Sync waits until this node has tried once to exchange heads with each
// connected peer. Call it after Join, so that Latest has what they hold.
func (t *Topic) Sync(ctx context.Context) error {
	return t.await(ctx, func() bool {
		for _, w := range t.repair.work {
			if w.greeting {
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

// heardFrom notes that p has named the topic on a stream. The caller holds the lock.
func (t *Topic) heardFrom(p peer.ID) {
	t.addPeer(p)
	if w := t.repair.work[p]; w != nil {
		w.heard = true
	}
}

func (t *Topic) queuePush(e Event) {
	w := t.workFor(e.Peer)
	if len(w.pushes) >= maxPushes {
		w.exchange = true
		return
	}
	if w.pushes == nil {
		w.pushes = map[peer.ID]int{}
	}
	w.pushes[e.Announcement.Origin] = e.Announcement.TTL
}

// spread passes on what an exchange with p brought. Comparing digests is
// cheaper than pushing a late joiner's whole table at peers that have it.
func (t *Topic) spread(p peer.ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, other := range t.core.pick(spreadPeers, func(q peer.ID) bool { return q == p }) {
		t.workFor(other).exchange = true
	}
}

// repairDue starts what is due and returns when more will be. The caller holds the lock.
func (t *Topic) repairDue(now time.Time) (next time.Time) {
	q := &t.repair
	for p, w := range q.work {
		switch {
		case q.outbound >= maxOutbound:
			return next
		case w.busy:
		case now.Before(w.notUntil):
			next = earliest(next, w.notUntil)
		default:
			t.startRepair(p, w)
		}
	}
	return next
}

func (t *Topic) startRepair(p peer.ID, w *peerWork) {
	var pushes []Announcement
	for origin, ttl := range w.pushes {
		if e := t.core.held.get(origin); e != nil && !t.core.has(p, e.version.id) {
			a := e.Announcement
			a.TTL = ttl
			pushes = append(pushes, a)
		}
	}
	exchange := w.exchange
	if !exchange && len(pushes) == 0 {
		delete(t.repair.work, p)
		return
	}
	w.exchange, w.pushes, w.busy, w.heard = false, nil, true, false
	t.repair.outbound++
	t.tasks.Go(func(context.Context) {
		// An exchange covers the pushes too.
		if exchange {
			t.endRepair(p, w, t.exchange(p))
		} else {
			t.endRepair(p, w, t.push(p, pushes))
		}
	})
}

// endRepair turns a failure into an exchange, which is retried for as long as
// the peer is connected and speaks the protocol.
func (t *Topic) endRepair(p peer.ID, w *peerWork, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.repair.outbound--
	w.busy = false
	if w.greeting && (!w.exchange || err != nil) {
		w.greeting = false
		t.changed.Notify()
	}
	switch {
	case err == nil:
		w.retry.Reset()
	case errors.Is(err, errNotJoined) || !t.svc.connected(p) || !t.svc.speaks(p, repairProtocol):
		if !w.heard {
			t.core.RemovePeer(p)
		}
	default:
		log.Debugw("repair failed", "topic", t.name, "peer", p, "err", err)
		w.exchange, w.notUntil = true, time.Now().Add(w.retry.Next(minRetry, maxRetry))
	}
	wait.Signal(t.wake)
}
