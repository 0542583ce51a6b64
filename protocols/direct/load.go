package direct

import (
	"sync/atomic"

	"github.com/foggara/foggara/protocols/flow"
)

// load is the requests that this node is handling. The zero value has none.
type load struct {
	members atomic.Int64
	// Validators and members may each overdraw the budget by one request, so that
	// one of any size is handled however full that is.
	validatorOverdraft, memberOverdraft atomic.Bool
}

// enter makes room for a request that has size bytes to pull, or returns nil.
// Members never borrow, so what they hold is not missing for validators.
func (l *load) enter(budget *flow.Budget, member bool, size int) (release func()) {
	overdraft, counted := &l.validatorOverdraft, int64(0)
	if member {
		overdraft, counted = &l.memberOverdraft, 1
	}
	var account *flow.Account
	overdrawn := false
	release = func() {
		account.Close()
		l.members.Add(-counted)
		if overdrawn {
			overdraft.Store(false)
		}
	}
	ok := l.members.Add(counted) <= int64(memberLimits.allRequests) || !member
	if ok && size > 0 {
		account = budget.Open(flow.Inboxes)
		if member && size > account.Share() || !account.TryTake(size) {
			if overdrawn = overdraft.CompareAndSwap(false, true); overdrawn {
				account.Force(size)
			}
			ok = overdrawn
		}
	}
	if !ok {
		release()
		return nil
	}
	return release
}
