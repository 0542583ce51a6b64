package membership

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/foggara/foggara/internal/wait"
)

// Waste is counted in Ed25519 signature checks, so the rate is about a seventh
// of one core. A BLS check counts as 100.
const (
	wasteRate  = 2000 // per second
	wasteBurst = 8000
)

// budget bounds the work spent on statements that turn out to be forged, old or
// outside the validator set. Statements that the set needs are free.
//
// Whether a statement is waste shows only afterwards, so statements pass one at a
// time and each waits off the debt of those before it. The turns go round among
// the connections, which have at most a few statements in hand each.
type budget struct {
	turn    *semaphore.Weighted
	limiter *rate.Limiter
	paidAt  time.Time // guarded by turn
}

func newBudget() *budget {
	return &budget{turn: semaphore.NewWeighted(1), limiter: rate.NewLimiter(wasteRate, wasteBurst)}
}

// enter waits for a turn. If it returns nil, call leave.
func (b *budget) enter(ctx context.Context) error {
	if err := b.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	if !wait.Sleep(ctx, time.Until(b.paidAt)) {
		b.turn.Release(1)
		return ctx.Err()
	}
	return nil
}

func (b *budget) leave(waste int) {
	now := time.Now()
	b.paidAt = now.Add(b.limiter.ReserveN(now, waste).DelayFrom(now))
	b.turn.Release(1)
}
