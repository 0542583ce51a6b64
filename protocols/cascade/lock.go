package cascade

import (
	"context"

	"golang.org/x/sync/semaphore"

	"github.com/foggara/foggara/internal/tasks"
)

// lock is a mutex whose wait a context can end. Its holder counts as a task, so
// a Close waits for calls in progress, and later ones get ErrClosed.
type lock struct {
	free  *semaphore.Weighted
	tasks *tasks.Group
}

func newLock(group *tasks.Group) lock { return lock{semaphore.NewWeighted(1), group} }

func (l lock) do(ctx context.Context, f func() error) error {
	if err := l.free.Acquire(ctx, 1); err != nil {
		return err
	}
	defer l.free.Release(1)
	if !l.tasks.Enter() {
		return ErrClosed
	}
	defer l.tasks.Exit()
	return f()
}
