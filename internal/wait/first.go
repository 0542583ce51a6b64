package wait

import (
	"context"
	"sync"
	"time"
)

// First calls try for 0 to n-1, each headStart after the one before, and returns the
// first success once all calls have ended. Later successes go to discard, which may
// be nil. If there is none, it returns the n errors. n is at least 1.
func First[T any](ctx context.Context, n int, headStart time.Duration, try func(context.Context, int) (T, error), discard func(T)) (result T, failures []error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		tries sync.WaitGroup
		mu    sync.Mutex
		won   bool
	)
	failures = make([]error, n)
	for i := range n {
		tries.Go(func() {
			if i > 0 && !Sleep(ctx, time.Duration(i)*headStart) {
				failures[i] = ctx.Err()
				return
			}
			got, err := try(ctx, i)
			mu.Lock()
			defer mu.Unlock()
			switch failures[i] = err; {
			case err != nil:
			case !won:
				won, result = true, got
				cancel()
			case discard != nil:
				discard(got)
			}
		})
	}
	if tries.Wait(); won {
		return result, nil
	}
	return result, failures
}
