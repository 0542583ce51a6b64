package heads

import (
	"context"
	"sync"
)

// tasks owns goroutines, and the calls that libp2p makes on its own.
type tasks struct {
	ctx    context.Context
	cancel context.CancelFunc

	mu sync.Mutex // no task starts once stop is waiting
	wg sync.WaitGroup
}

func newTasks(parent context.Context) *tasks {
	ctx, cancel := context.WithCancel(parent)
	return &tasks{ctx: ctx, cancel: cancel}
}

// enter counts the caller as a task until it calls exit. It fails after stop.
func (t *tasks) enter() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() != nil {
		return false
	}
	t.wg.Add(1)
	return true
}

func (t *tasks) exit() { t.wg.Done() }

func (t *tasks) spawn(f func()) {
	if t.enter() {
		go func() {
			defer t.exit()
			f()
		}()
	}
}

func (t *tasks) stop() {
	t.mu.Lock()
	t.cancel()
	t.mu.Unlock()
	t.wg.Wait()
}
