package flow

import (
	"cmp"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// DefaultMemory is the size of a Budget when none is given.
	DefaultMemory = 512 << 20
	// MinMemory is the smallest Budget that a node accepts.
	MinMemory = 64 << 20
	// minShare is what every stream may hold, however many there are.
	minShare = 4 << 10
)

// Pool is one part of a Budget. They are separate, so that what a node has yet
// to send cannot keep it from receiving.
type Pool uint8

const (
	// Inboxes holds what has arrived, and the credit that senders have been given.
	Inboxes Pool = iota
	// Queues holds what waits to be sent.
	Queues
	// Stores is the memory of stores on disk.
	Stores
)

// String returns the pool's name in lower case.
func (p Pool) String() string { return [...]string{"inboxes", "queues", "stores"}[p] }

// eighths are the pools' parts of a Budget. The last eighth is for the items
// that must pass while a pool is full.
var eighths = [...]int{Inboxes: 3, Queues: 2, Stores: 2}

// Budget bounds the memory of all of a node's streams and stores together. Half
// of each Pool is divided equally among its Accounts, and the other half is lent
// to those that need more. It is safe for concurrent use, and nil is no bound.
type Budget struct {
	limit   int
	pools   [len(eighths)]pool
	readers InboxGroup // the inboxes that Readers make for themselves
}

type pool struct {
	size  int
	share atomic.Int64

	mu        sync.Mutex
	accounts  map[*Account]struct{}
	places    int // the number of shares
	used      int
	lent      int       // held beyond a share, or by no one Account
	overdraft int       // the part of lent, beyond its half, that was taken by force
	passing   *Shared   // the one queued item that may exceed the pool
	starvedAt time.Time // when a stream last lacked the room for a single item
}

// NewBudget returns a Budget of so many bytes (0: DefaultMemory).
func NewBudget(bytes int) *Budget {
	b := &Budget{limit: cmp.Or(bytes, DefaultMemory)}
	b.readers.budget = b
	for i := range b.pools {
		b.pools[i].size, b.pools[i].accounts = b.limit/8*eighths[i], map[*Account]struct{}{}
	}
	return b
}

// Limit returns the size of the whole Budget, or 0 for nil.
func (b *Budget) Limit() int {
	if b == nil {
		return 0
	}
	return b.limit
}

// Size returns the size of one Pool, or 0 for nil.
func (b *Budget) Size(p Pool) int { return b.Limit() / 8 * eighths[p] }

// Used returns what a Pool's Accounts hold.
func (b *Budget) Used(p Pool) int {
	if b == nil {
		return 0
	}
	b.pools[p].mu.Lock()
	defer b.pools[p].mu.Unlock()
	return b.pools[p].used
}

// Account is what one stream or store holds of a Pool. A nil Account has no bound.
type Account struct {
	pool   *pool
	held   int
	closed bool
}

// Open returns an Account with a share of p. Close it when done.
func (b *Budget) Open(p Pool) *Account {
	if b == nil {
		return nil
	}
	a := &Account{pool: &b.pools[p]}
	a.locked(func(p *pool) {
		p.accounts[a] = struct{}{}
		p.divide()
	})
	return a
}

// Close gives back all that a holds. Later calls change nothing.
func (a *Account) Close() {
	a.locked(func(p *pool) {
		a.set(0)
		a.closed = true
		delete(p.accounts, a)
		p.divide()
	})
}

// Share returns what a can always hold. It shrinks as more Accounts open.
func (a *Account) Share() int {
	if a == nil {
		return math.MaxInt
	}
	return int(a.pool.share.Load())
}

// TryTake adds n bytes to a, if its share or the lent half has room.
func (a *Account) TryTake(n int) bool {
	ok := true
	a.locked(func(*pool) { ok = a.try(a.held+n, 0) })
	return ok
}

// Force adds n bytes that must be held in any case. Others can then borrow less.
func (a *Account) Force(n int) { a.locked(func(*pool) { a.force(a.held + n) }) }

// Give takes n bytes off a.
func (a *Account) Give(n int) { a.Force(-n) }

// hold makes n all that a holds.
func (a *Account) hold(n int) { a.locked(func(*pool) { a.set(n) }) }

func (a *Account) locked(f func(*pool)) {
	if a != nil {
		a.pool.mu.Lock()
		defer a.pool.mu.Unlock()
		if !a.closed {
			f(a.pool)
		}
	}
}

// try makes n all that a holds, if there is room. Its owner has borrowed shared
// bytes besides.
func (a *Account) try(n, shared int) bool {
	before, after := a.pool.beyond(a.held), a.pool.beyond(n)
	if n > max(a.held, a.room()) && (after == 0 || !a.pool.lends(after-before, before+shared)) {
		return false
	}
	a.set(n)
	return true
}

// set makes n all that a holds, and returns how much more it has borrowed.
func (a *Account) set(n int) (more int) {
	more = a.pool.beyond(n) - a.pool.beyond(a.held)
	a.pool.used += n - a.held
	a.pool.lent += more
	a.held = n
	a.pool.overdraw(min(more, 0))
	return more
}

func (a *Account) force(n int) { a.pool.overdraw(max(a.set(n), 0)) }

// room is what a can hold without borrowing. That is less than its share only
// while the larger shares of an earlier time are still held.
func (a *Account) room() int {
	p := a.pool
	return max(min(a.Share(), a.held+p.size+p.overdraft-p.used), minShare)
}

func (p *pool) overdraw(n int) { p.overdraft = max(min(p.overdraft+n, p.lent-p.size/2), 0) }

func (p *pool) beyond(held int) int { return max(held-int(p.share.Load()), 0) }

// lends leaves as much free as the borrower had already, so that a long backlog
// stops growing while a short one still can.
func (p *pool) lends(n, borrowed int) bool { return p.lent+n+borrowed <= p.size/2 }

// divide sizes the shares. It keeps spare places, so that it seldom visits the Accounts.
func (p *pool) divide() {
	n := max(len(p.accounts), 1)
	if n <= p.places && n >= p.places-p.places/4 {
		return
	}
	p.places = n + n/8
	for a := range p.accounts {
		p.lent -= p.beyond(a.held)
	}
	p.share.Store(int64(max(p.size/2/p.places, minShare)))
	for a := range p.accounts {
		p.lent += p.beyond(a.held)
	}
}
