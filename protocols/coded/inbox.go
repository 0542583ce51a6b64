package coded

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/foggara/foggara/internal/codeword"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/coded/internal/core"
	"github.com/foggara/foggara/protocols/flow"
)

// inbox holds whole messages until Receive takes them. It cannot hold up the
// senders, since this node's relaying must not depend on its application. So
// when it is full, the origin that has most in it loses its oldest.
type inbox struct {
	size   int
	budget *flow.Budget

	mu      sync.Mutex
	changed wait.Change
	turns   []*backlog    // the origins that have a message, the next one first
	account *flow.Account // open while it has a message
	closed  bool

	messages, bytes int
	dropped         uint64
	unreported      int
	droppedAt       time.Time
}

// backlog is one origin's messages, oldest first.
type backlog struct {
	from     peerstore.Key
	payloads []*codeword.Payload
	bytes    int
}

func newInbox(cfg Config) *inbox { return &inbox{size: cfg.InboxBytes, budget: cfg.Budget} }

func (in *inbox) put(d core.Delivery) {
	in.mu.Lock()
	size, news := d.Payload.Memory(), false
	for in.messages > 0 && (in.bytes+size > in.size || !in.account.TryTake(size)) {
		in.pop(slices.MaxFunc(in.turns, func(a, b *backlog) int { return a.bytes - b.bytes }))
		news = news || !recent(in.droppedAt)
		in.dropped, in.unreported, in.droppedAt = in.dropped+1, in.unreported+1, time.Now()
	}
	if in.messages == 0 {
		in.account = in.budget.Open(flow.Inboxes)
		in.account.Force(size)
	}
	at := slices.IndexFunc(in.turns, func(b *backlog) bool { return b.from == d.From })
	if at < 0 {
		at, in.turns = len(in.turns), append(in.turns, &backlog{from: d.From})
	}
	b := in.turns[at]
	b.payloads, b.bytes = append(b.payloads, d.Payload), b.bytes+size
	in.messages, in.bytes = in.messages+1, in.bytes+size
	in.changed.Notify()
	in.mu.Unlock()
	if news {
		log.Warn(inboxWarning)
	}
}

func (in *inbox) pop(b *backlog) *codeword.Payload {
	payload := b.payloads[0]
	b.payloads[0], b.payloads = nil, b.payloads[1:]
	size := payload.Memory()
	b.bytes, in.bytes, in.messages = b.bytes-size, in.bytes-size, in.messages-1
	if in.account.Give(size); in.messages == 0 {
		in.account.Close()
	}
	if len(b.payloads) == 0 {
		in.turns = slices.DeleteFunc(in.turns, func(other *backlog) bool { return other == b })
	}
	return payload
}

func (in *inbox) take(ctx context.Context) (Received, error) {
	in.mu.Lock()
	err := in.changed.Until(ctx, &in.mu, func() bool { return in.closed || in.messages > 0 })
	if err == nil && in.closed {
		err = ErrClosed
	}
	if err != nil {
		in.mu.Unlock()
		return Received{}, err
	}
	b, dropped := in.turns[0], in.unreported
	in.turns, in.unreported = append(in.turns[1:], b), 0
	payload := in.pop(b)
	in.mu.Unlock()
	// The pieces stay in use for repair, so the application gets a copy.
	return Received{b.from, payload.Bytes(), dropped}, nil
}

func (in *inbox) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	for len(in.turns) > 0 {
		in.pop(in.turns[0])
	}
	in.closed = true
	in.changed.Notify()
}
