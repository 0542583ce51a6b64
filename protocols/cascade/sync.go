package cascade

import (
	"context"

	"github.com/foggara/foggara/internal/wait"
)

// semaphore is a lock whose wait a context can end.
type semaphore chan struct{}

func (s semaphore) acquire(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s semaphore) tryAcquire() bool {
	select {
	case s <- struct{}{}:
		return true
	default:
		return false
	}
}

func (s semaphore) release() { <-s }

// bell wakes one goroutine, once however often it is rung.
type bell chan struct{}

func newBell() bell { return make(bell, 1) }

func (b bell) ring() { wait.Signal(b) }

// signal wakes every goroutine that waits. Its owner's mutex guards it.
type signal struct{ ch chan struct{} }

func (s *signal) wait() <-chan struct{} {
	if s.ch == nil {
		s.ch = make(chan struct{})
	}
	return s.ch
}

func (s *signal) fire() {
	if s.ch != nil {
		close(s.ch)
		s.ch = nil
	}
}
