package flow

import (
	"slices"
	"sync"
	"time"
)

// retryDelay is how often a stream that waits for its Budget looks again.
const retryDelay = 50 * time.Millisecond

// InboxGroup is the inboxes that one consumer reads, on one Budget. When that
// is spent they take turns to overdraw it by one item. So an item of any size
// reaches a consumer that reads, whatever other consumers leave unread.
type InboxGroup struct {
	budget *Budget

	mu   sync.Mutex
	line []*Inbox // the first may overdraw
}

// NewInboxGroup returns a group without inboxes.
func NewInboxGroup(budget *Budget) *InboxGroup { return &InboxGroup{budget: budget} }

// NewInbox is the function NewInbox, for an Inbox with a share of the Budget.
// Close it when done.
func (g *InboxGroup) NewInbox(size int, onReady func()) *Inbox {
	in := NewInbox(size, onReady)
	in.group, in.account = g, g.budget.Open(Inboxes)
	return in
}

// Close gives the Inbox's share back to its Budget. Its items can still be taken.
func (in *Inbox) Close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.leaveLine()
	in.account.Close()
	in.account = nil
}

// afford returns as much of the credit want as the Budget has room for. It needs mu.
func (in *Inbox) afford(want uint64) uint64 {
	promised := func() int { return in.bytes.len + int(want-in.arrived) }
	in.account.locked(func(*pool) {
		if !in.account.try(promised(), 0) {
			want = max(in.granted, min(want, in.arrived+uint64(max(in.account.room()-in.bytes.len, 0))))
			in.account.set(promised())
		}
	})
	whole := in.arrived + uint64(in.missing)
	if in.stats.Waiting.Items == 0 && want < whole && in.joinLine() {
		want, in.overdrawn = whole, true
		in.account.locked(func(*pool) { in.account.force(promised()) })
	}
	if !in.overdrawn && want >= whole {
		in.leaveLine()
	}
	return want
}

// joinLine reports whether it is this inbox's turn to overdraw. It needs mu.
func (in *Inbox) joinLine() bool {
	g := in.group
	g.mu.Lock()
	defer g.mu.Unlock()
	if !in.inLine {
		in.inLine, g.line = true, append(g.line, in)
	}
	if g.line[0] == in {
		return true
	}
	in.account.locked(func(p *pool) { p.starvedAt = time.Now() })
	if in.retry != nil {
		in.retry.Stop()
	}
	// The turn may be slow to come, and another consumer may free memory first.
	in.retry = time.AfterFunc(10*retryDelay, in.reader.signalNow)
	return false
}

// leaveLine needs mu.
func (in *Inbox) leaveLine() {
	if !in.inLine {
		return
	}
	g := in.group
	g.mu.Lock()
	defer g.mu.Unlock()
	if in.retry != nil {
		in.retry.Stop()
	}
	i := slices.Index(g.line, in)
	if g.line = slices.Delete(g.line, i, i+1); i == 0 && len(g.line) > 0 {
		g.line[0].retry.Reset(0)
	}
	in.inLine, in.overdrawn = false, false
}

// holding is the Reader's part in end.watch: a sender that has credit for an
// item beyond the share must send it.
func (in *Inbox) holding() (a *Account, progress uint64) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.missing == 0 || in.partial+in.missing <= in.account.Share() || in.granted < in.arrived+uint64(in.missing) {
		return nil, 0
	}
	return in.account, in.arrived + in.stats.Arrived.Items*minProgress
}
