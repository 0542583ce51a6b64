package broadcast

import (
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast/internal/tally"
	"github.com/foggara/foggara/protocols/flow"
)

// inboxes holds what has arrived, by sender and lane, and hands it out one
// message from each sender in turn.
type inboxes struct {
	cfg    Config
	closed <-chan struct{}

	mu      sync.Mutex
	senders map[peerstore.Key]*sender
	lanes   [tally.Lanes]laneQueue
}

// sender is one key's inboxes. It outlives the key's peerings, so that
// reconnecting gains neither room nor rate.
type sender struct {
	key     peerstore.Key
	lanes   [tally.Lanes]inbox
	limiter *rate.Limiter // nil without a rate limit
}

type inbox struct {
	*flow.Inbox
	sender *sender
	listed bool // in the laneQueue, waiting for its rate limit, or being read
	next   *inbox
	parked *time.Timer
}

// laneQueue lists the inboxes of one lane that have a message.
type laneQueue struct {
	first, last *inbox
	ready       chan struct{}
	consumer    *Consumer
	receivers   int // calls that wait
}

func newInboxes(cfg Config, closed <-chan struct{}) *inboxes {
	b := &inboxes{cfg: cfg, closed: closed, senders: map[peerstore.Key]*sender{}}
	for lane := range b.lanes {
		b.lanes[lane].ready = make(chan struct{}, 1)
	}
	return b
}

func (b *inboxes) sender(key peerstore.Key) *sender {
	b.mu.Lock()
	defer b.mu.Unlock()
	if from := b.senders[key]; from != nil {
		return from
	}
	from := &sender{key: key}
	if limit := b.cfg.RateLimit; limit > 0 {
		from.limiter = rate.NewLimiter(rate.Limit(limit), max(limit/10, 1))
	}
	for lane := range from.lanes {
		in, queue := &from.lanes[lane], &b.lanes[lane]
		in.sender = from
		in.Inbox = flow.NewInbox(b.cfg.InboxBytes, func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			if !in.listed {
				queue.push(in)
				wait.Signal(queue.ready)
			}
		})
	}
	b.senders[key] = from
	return from
}

// forget drops the senders that have left the set, once their messages have been received.
func (b *inboxes) forget(left func(peerstore.Key) bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for key, from := range b.senders {
		if left(key) && !from.lanes[Urgent].listed && !from.lanes[Bulk].listed {
			delete(b.senders, key)
		}
	}
}

func (b *inboxes) stop() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, from := range b.senders {
		for lane := range from.lanes {
			if parked := from.lanes[lane].parked; parked != nil {
				parked.Stop()
			}
		}
	}
}

// take fills into from the given lanes, urgent first. It needs mu, and releases
// it while it copies a bulk message.
func (b *inboxes) take(lanes [tally.Lanes]bool, into []Received, buf []byte) (n int) {
	for lane, wanted := range lanes {
		if !wanted {
			continue
		}
		queue := &b.lanes[lane]
		for n < len(into) && queue.first != nil {
			in := queue.pop()
			if b.overLimit(in, queue) {
				continue
			}
			// A copy of megabytes must not hold up the reader of the urgent lane.
			aside := Lane(lane) == Bulk
			if aside {
				in.listed = true
				b.mu.Unlock()
			}
			payload, peering, waited := in.Take(buf)
			if len(payload) <= len(buf) {
				buf = buf[len(payload):]
			}
			if aside {
				b.mu.Lock()
				in.listed = false
			}
			if waited > 1 || aside && in.Stats().Waiting.Items > 0 {
				queue.push(in)
			}
			if waited > 0 {
				into[n] = Received{in.sender.key, Lane(lane), payload, peering}
				n++
			}
		}
	}
	return n
}

// overLimit sets an inbox aside until its sender's rate allows another message.
// It fills meanwhile, which pushes back on the sender.
func (b *inboxes) overLimit(in *inbox, queue *laneQueue) bool {
	limiter := in.sender.limiter
	if limiter == nil || limiter.Allow() {
		return false
	}
	pause := time.Duration((1 - limiter.Tokens()) / float64(limiter.Limit()) * float64(time.Second))
	in.listed = true
	in.parked = time.AfterFunc(max(pause, time.Millisecond), func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		queue.push(in)
		wait.Signal(queue.ready)
	})
	return true
}

func (q *laneQueue) push(in *inbox) {
	in.listed = true
	if q.first == nil {
		q.first = in
	} else {
		q.last.next = in
	}
	q.last = in
}

func (q *laneQueue) pop() *inbox {
	in := q.first
	q.first, in.next, in.listed = in.next, nil, false
	return in
}
