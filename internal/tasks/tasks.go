// Package tasks owns goroutines, so that a Close can return after they have ended.
package tasks

import (
	"context"
	"sync"
)

// Group is the goroutines of one owner, and the calls that libp2p makes to it.
// Unlike a bare WaitGroup it can be joined at any time: once it is cancelled,
// nothing starts.
type Group struct {
	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex // orders Enter before Stop's wait
	running sync.WaitGroup
}

// New returns a Group that is cancelled when parent ends.
func New(parent context.Context) *Group {
	ctx, cancel := context.WithCancel(parent)
	return &Group{ctx: ctx, cancel: cancel}
}

// Context ends when the group is cancelled.
func (g *Group) Context() context.Context { return g.ctx }

// Cancelled reports whether the group's context has ended.
func (g *Group) Cancelled() bool { return g.ctx.Err() != nil }

// Enter counts the caller as a task until it calls Exit, unless the group is cancelled.
func (g *Group) Enter() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.Cancelled() {
		return false
	}
	g.running.Add(1)
	return true
}

// Exit ends what Enter began.
func (g *Group) Exit() { g.running.Done() }

// Go starts task with the group's context, unless the group is cancelled.
func (g *Group) Go(task func(context.Context)) (started bool) {
	if started = g.Enter(); started {
		go func() {
			defer g.Exit()
			task(g.ctx)
		}()
	}
	return started
}

// Cancel tells the tasks to end, and does not wait for them.
func (g *Group) Cancel() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.cancel()
}

// Stop cancels the group, and returns when every task has ended. A task must not call it.
func (g *Group) Stop() {
	g.Cancel()
	g.running.Wait()
}
