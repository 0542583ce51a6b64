package store

import (
	"cmp"
	"math"

	"github.com/cockroachdb/pebble/v2"

	"github.com/foggara/foggara/protocols/flow"
)

const (
	maxCache     = 16 << 20
	maxOpenFiles = 512
	// busyBytes is how much a store writes before it is busy.
	busyBytes = 128 << 10
	// idleTicks is how many calls to Tidy without an append make a store idle.
	idleTicks = 60
)

// Shared is what the stores of one node have in common: the memory that they may
// use together, and the disk's reserve.
type Shared struct {
	// Reserve may be nil.
	Reserve *Reserve

	budget *flow.Budget
	cache  *pebble.Cache
	files  *pebble.FileCache
}

// NewShared returns a Shared that draws on a budget, if there is one. Close it after its stores.
func NewShared(budget *flow.Budget, reserve *Reserve) *Shared {
	pool := cmp.Or(budget.Size(flow.Stores), math.MaxInt32)
	return &Shared{
		Reserve: reserve, budget: budget,
		cache: pebble.NewCache(int64(min(pool/8, maxCache))), files: pebble.NewFileCache(1, maxOpenFiles),
	}
}

// Close frees the caches.
func (sh *Shared) Close() {
	sh.files.Unref()
	sh.cache.Unref()
}

// allowance is one store's part of the budget. Only a busy store has an account,
// so idle logs cost the busy ones nothing. The Store's mutex guards it.
type allowance struct {
	budget  *flow.Budget
	account *flow.Account // nil while it is idle, and without a budget
	held    int
	written int // since it was opened, or last fell idle
	idle    int // calls to Tidy since the last append
}

// share returns the bytes that the store may hold.
func (a *allowance) share() int {
	if a.account == nil && a.budget != nil {
		return a.budget.Size(flow.Stores) / 2
	}
	return a.account.Share()
}

func (a *allowance) wrote(bytes int) {
	a.written, a.idle = a.written+bytes, 0
	if a.account == nil && a.written > busyBytes {
		a.account = a.budget.Open(flow.Stores)
	}
}

func (a *allowance) hold(bytes int) {
	if a.account != nil {
		a.account.Force(bytes - a.held)
		a.held = bytes
	}
}

func (a *allowance) release() {
	a.account.Close()
	*a = allowance{budget: a.budget}
}
