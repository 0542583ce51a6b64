package flow

import "context"

// WaitEmpty waits until every queued item has been handed to the stream. A
// caller that picks its next item only then sends nothing that has gone stale.
func (w *Writer) WaitEmpty(ctx context.Context) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.await(ctx, func() bool { return w.queue.count == 0 })
}
