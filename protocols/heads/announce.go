package heads

import (
	"cmp"
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/wait"
)

// The origin's own Send events wait, so that gossipsub normally arrives first
// and the pushes end after one hop. Under steady announcing they go out anyway.
const (
	pushDelay    = 200 * time.Millisecond
	maxPushDelay = time.Second
)

// outbox paces this node's announcements on one topic.
type outbox struct {
	waiting  bool     // heads is yet to be announced
	heads    [][]byte // the last heads given to Announce
	calls    uint64   // calls of Announce so far
	covered  uint64   // how many of those latest stands for
	flushed  uint64   // how many of those gossipsub has been given
	err      error    // why the last announcement could not be made
	echo     *entry   // an own announcement from before a restart, yet to be answered
	echoFrom peer.ID

	latest    *entry    // the last announcement made
	published *entry    // the last one given to gossipsub
	next      time.Time // when another may be made

	sends           []Event // latest's Send events
	sendAt, sendCap time.Time
}

func (o *outbox) made(e *entry, now time.Time, interval time.Duration) {
	o.latest, o.next = e, now.Add(interval)
	if len(o.sends) == 0 {
		o.sendCap = now.Add(maxPushDelay)
	}
	o.sends, o.sendAt = nil, earliest(now.Add(pushDelay), o.sendCap)
}

// Announce replaces this node's heads on the topic; none withdraws them. Order
// and repeats do not matter, and the caller keeps its slices.
//
// It never waits. Within AnnounceInterval of the last announcement it only
// notes the heads, and the latest noted are announced when the interval ends.
func (t *Topic) Announce(heads ...[]byte) error {
	heads, err := sortHeads(heads)
	if err != nil {
		return err
	}
	if t.tasks.Cancelled() {
		return ErrClosed
	}
	if err := t.validate(Announcement{Network: t.svc.cfg.Network, Topic: t.name, Origin: t.svc.host.ID(), Heads: heads}); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.out.waiting {
		wait.Signal(t.wake)
	}
	t.out.heads, t.out.waiting, t.out.err = heads, true, nil
	t.out.calls++
	t.announceDue(time.Now())
	return t.out.err
}

// Flush waits until the heads of earlier Announce calls, or later ones, are in
// Latest and with gossipsub. It says nothing about delivery.
func (t *Topic) Flush(ctx context.Context) error {
	t.mu.Lock()
	calls := t.out.calls
	t.mu.Unlock()
	var failure error
	err := t.await(ctx, func() bool {
		failure = t.out.err
		return t.out.flushed >= calls
	})
	return cmp.Or(err, failure)
}

// deferEcho keeps back an announcement that would make the core announce again
// too early. Two instances of one key would otherwise outbid each other at full speed.
func (t *Topic) deferEcho(from peer.ID, a Announcement, v version) bool {
	o := &t.out
	if a.Origin != t.core.id || !t.core.held.lacks(v) || !time.Now().Before(o.next) {
		return false
	}
	if o.echo == nil || v.after(o.echo.version) {
		o.echo, o.echoFrom = &entry{Announcement: a, version: v}, from
	}
	wait.Signal(t.wake)
	return true
}

// announceDue does what is due and returns when more will be. The caller holds the lock.
func (t *Topic) announceDue(now time.Time) (next time.Time) {
	o := &t.out
	if !now.Before(o.next) {
		if o.echo != nil {
			t.core.Receive(o.echoFrom, o.echo.Announcement)
			o.echo = nil
		}
		if o.waiting {
			if _, o.err = t.core.Broadcast(o.heads); o.err != nil {
				log.Errorw("cannot announce", "topic", t.name, "err", o.err)
			}
			o.waiting, o.covered = false, o.calls
		}
		t.dispatch()
	}
	if o.waiting || o.echo != nil {
		next = o.next
	}
	if len(o.sends) > 0 && now.Before(o.sendAt) {
		return earliest(next, o.sendAt)
	}
	for _, e := range o.sends {
		t.queuePush(e)
	}
	o.sends = nil
	return next
}

// publish gives the latest announcement to gossipsub, unless it has it.
func (t *Topic) publish() {
	t.mu.Lock()
	o := &t.out
	e, covered, fresh := o.latest, o.covered, o.latest != o.published
	o.published = e
	t.mu.Unlock()
	if fresh {
		data, err := e.MarshalBinary()
		if err == nil {
			err = t.gossip.Publish(t.tasks.Context(), data)
		}
		if err != nil {
			log.Debugw("gossipsub refused an announcement, which leaves it to the repair path", "topic", t.name, "err", err)
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if o.flushed != covered {
		o.flushed = covered
		t.changed.Notify()
	}
}
