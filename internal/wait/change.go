package wait

import (
	"context"
	"sync"
)

// Change wakes every goroutine that waits for some state to change. The lock of
// that state guards it. The zero value is ready, and costs nothing while nobody waits.
type Change struct{ next chan struct{} }

// Next returns a channel that the next Notify closes.
func (c *Change) Next() <-chan struct{} {
	if c.next == nil {
		c.next = make(chan struct{})
	}
	return c.next
}

// Notify wakes those who wait.
func (c *Change) Notify() {
	if c.next != nil {
		close(c.next)
		c.next = nil
	}
}

// Until calls done now and after each Notify, until it returns true or ctx ends.
// The caller holds mu, which is released while Until waits.
func (c *Change) Until(ctx context.Context, mu sync.Locker, done func() bool) error {
	for !done() {
		if err := ctx.Err(); err != nil {
			return err
		}
		next := c.Next()
		mu.Unlock()
		select {
		case <-next:
		case <-ctx.Done():
		}
		mu.Lock()
	}
	return nil
}
