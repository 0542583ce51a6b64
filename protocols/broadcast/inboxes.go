package broadcast

import (
	"iter"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/flow"
)

// maxBatchBytes ends a batch that has allocated so much, so that draining the
// inboxes does not double them.
const maxBatchBytes = MaxMessageSize

// inboxes holds what has arrived, by channel and sender. Its lock guards every
// mailbox, Consumer, Listener and Session, and is taken after the Service's.
type inboxes struct {
	budget *flow.Budget

	mu        sync.Mutex
	mailboxes []*mailbox
	listeners []*Listener
}

// mailbox is one channel's inboxes. It hands out one message from each sender in turn.
type mailbox struct {
	cfg     ChannelConfig
	rateOf  *mailbox // if set, a sender has one rate for both
	group   *flow.InboxGroup
	senders map[peerstore.Key]*inbox
	former  flow.Count // what came from senders that have been forgotten
	closed  chan struct{}
	shut    bool // closed is, and this is cheaper to ask

	first, last *inbox // the line of those that have a message
	ready       chan struct{}
	receivers   int // calls that wait
	consumer    *Consumer
	listener    *Listener // if set, its Sessions take the place of the line
}

// inbox is one sender's messages on one channel. It outlives the sender's
// peerings, so that reconnecting gains neither room nor rate.
type inbox struct {
	*flow.Inbox
	from    peerstore.Key
	mailbox *mailbox
	limiter *rate.Limiter // nil without a rate limit
	listed  bool          // in the line
	aside   bool          // waiting for its rate limit, or being read
	next    *inbox
	parked  *time.Timer
}

func (b *inboxes) open(cfg ChannelConfig, rateOf *mailbox, senders iter.Seq[peerstore.Key]) *mailbox {
	m := &mailbox{
		cfg: cfg, rateOf: rateOf, group: flow.NewInboxGroup(b.budget), senders: map[peerstore.Key]*inbox{},
		closed: make(chan struct{}), ready: make(chan struct{}, 1),
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.mailboxes = append(b.mailboxes, m)
	for key := range senders {
		b.add(m, key)
	}
	return m
}

func (b *inboxes) add(m *mailbox, key peerstore.Key) {
	in := &inbox{from: key, mailbox: m}
	if limit := m.cfg.RateLimit; m.rateOf != nil && m.rateOf.senders[key] != nil {
		in.limiter = m.rateOf.senders[key].limiter
	} else if limit > 0 {
		in.limiter = rate.NewLimiter(rate.Limit(limit), max(limit/10, 1))
	}
	in.Inbox = m.group.NewInbox(m.cfg.InboxBytes, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		in.announce()
	})
	m.senders[key] = in
}

// setSenders gives each sender its inboxes, and so its share of the budget,
// before it calls. Former ones keep theirs until their messages are received.
func (b *inboxes) setSenders(senders map[peerstore.Key]*remote) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, m := range b.mailboxes {
		for key := range senders {
			if m.senders[key] == nil {
				b.add(m, key)
			}
		}
		for key, in := range m.senders {
			if senders[key] == nil && in.Stats().Waiting.Items == 0 {
				m.forget(in)
			}
		}
	}
}

// of returns nil if the channel is closed, or the sender forgotten.
func (b *inboxes) of(m *mailbox, key peerstore.Key) *inbox {
	b.mu.Lock()
	defer b.mu.Unlock()
	return m.senders[key]
}

// close drops m, and the messages in it.
func (b *inboxes) close(m *mailbox) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if m.shut {
		return
	}
	m.shut = true
	close(m.closed)
	m.listener.stop()
	for _, in := range m.senders {
		m.forget(in)
	}
	m.first, m.last = nil, nil
	b.mailboxes = slices.DeleteFunc(b.mailboxes, func(other *mailbox) bool { return other == m })
}

func (m *mailbox) forget(in *inbox) {
	in.release()
	m.former = m.former.Add(in.Stats().Arrived)
	delete(m.senders, in.from)
}

// stop closes every mailbox. The counts can still be read.
func (b *inboxes) stop() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, m := range b.mailboxes {
		m.shut = true
		close(m.closed)
		m.listener.stop()
		for _, in := range m.senders {
			in.release()
		}
	}
	b.mailboxes = nil
}

func (in *inbox) release() {
	in.Close()
	if in.parked != nil {
		in.parked.Stop()
	}
}

// announce tells whoever reads in that it may have a message. It needs mu.
func (in *inbox) announce() {
	switch m := in.mailbox; {
	case in.aside:
	case m.listener != nil:
		m.listener.wake(in.from)
	case !in.listed:
		m.push(in)
		wait.Signal(m.ready)
	}
}

// takeBatch fills into from the mailboxes, in their order. It needs mu, as take does.
func (b *inboxes) takeBatch(mailboxes []*mailbox, into []Received, buf []byte) (n int) {
	allocated := 0
	for _, m := range mailboxes {
		for n < len(into) && m.first != nil && allocated < maxBatchBytes {
			if !b.take(m.pop(), &into[n], buf) {
				continue
			}
			if size := len(into[n].Payload); size <= len(buf) {
				buf = buf[size:]
			} else {
				allocated += size
			}
			n++
		}
	}
	return n
}

// take moves in's oldest message to into, if its sender's rate allows that. It
// needs mu, and releases it while it copies a bulk message.
func (b *inboxes) take(in *inbox, into *Received, buf []byte) bool {
	if b.overLimit(in) {
		return false
	}
	m := in.mailbox
	// A copy of megabytes must not hold up the reader of the urgent lane.
	bulk := m.cfg.Lane == Bulk
	if bulk {
		in.aside = true
		b.mu.Unlock()
	}
	payload, peering, waited := in.Take(buf)
	if bulk {
		b.mu.Lock()
		in.aside = false
	}
	switch {
	case m.listener != nil, bulk && in.Stats().Waiting.Items > 0:
		in.announce()
	case !bulk && waited > 1 && !in.listed:
		m.push(in)
	}
	if waited > 0 {
		into.From, into.Lane, into.Payload, into.Peering = in.from, m.cfg.Lane, payload, peering
	}
	return waited > 0
}

// overLimit sets an inbox aside until its sender's rate allows another message.
// It fills meanwhile, which pushes back on the sender.
func (b *inboxes) overLimit(in *inbox) bool {
	if in.limiter == nil || in.limiter.Allow() {
		return false
	}
	pause := time.Duration((1 - in.limiter.Tokens()) / float64(in.limiter.Limit()) * float64(time.Second))
	in.aside = true
	in.parked = time.AfterFunc(max(pause, time.Millisecond), func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		in.aside = false
		in.announce()
	})
	return true
}

func (m *mailbox) push(in *inbox) {
	in.listed = true
	if m.first == nil {
		m.first = in
	} else {
		m.last.next = in
	}
	m.last = in
}

func (m *mailbox) pop() *inbox {
	in := m.first
	m.first, in.next, in.listed = in.next, nil, false
	return in
}
