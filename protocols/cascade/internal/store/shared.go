package store

import (
	"cmp"
	"math"
	"math/bits"

	"github.com/cockroachdb/pebble/v2"
	"golang.org/x/sync/semaphore"

	"github.com/foggara/foggara/protocols/flow"
)

const (
	maxCache     = 16 << 20
	maxOpenFiles = 512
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
	// Pebble copies what it commits. commits bounds those copies, in bytes.
	commits   *semaphore.Weighted
	maxCommit int
}

// NewShared returns a Shared that draws on a budget, if there is one. Close it after its stores.
func NewShared(budget *flow.Budget, reserve *Reserve) *Shared {
	pool := cmp.Or(budget.Size(flow.Stores), math.MaxInt32)
	return &Shared{
		Reserve: reserve, budget: budget,
		cache: pebble.NewCache(int64(min(pool/8, maxCache))), files: pebble.NewFileCache(1, maxOpenFiles),
		commits: semaphore.NewWeighted(int64(pool / 8)), maxCommit: pool / 8,
	}
}

// Close frees the caches.
func (sh *Shared) Close() {
	sh.files.Unref()
	sh.cache.Unref()
}

// allowance is one store's part of the budget. A store is busy, and has an
// account, once it has outgrown its first memtable. So idle logs cost the busy
// ones nothing. The Store's mutex guards it.
type allowance struct {
	budget  *flow.Budget
	account *flow.Account // nil while it is idle, and without a budget
	held    int
	written int // since the database was opened
	idle    int // calls to Tidy since the last append
}

// share returns the bytes that the store may hold.
func (a *allowance) share() int {
	if a.account == nil && a.budget != nil {
		return a.budget.Size(flow.Stores) / 2
	}
	return a.account.Share()
}

// memTable returns the size of memtable of which two fit the share. It is a
// power of two, since a change means reopening the database.
func (a *allowance) memTable() int {
	return 1 << (bits.Len(uint(min(max(a.share()/2, minMemTable), diskMemTable))) - 1)
}

func (a *allowance) wrote(bytes int) {
	a.written, a.idle = a.written+bytes, 0
	if a.account == nil && a.written > minMemTable/2 {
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
