// Package wait has the small ways in which goroutines wait for time and for each other.
package wait

import (
	"context"
	"time"
)

// Sleep pauses for d, or until ctx ends, and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
