package scenario

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/traffic"
)

// probeTimers returns the 99th percentile of how late short sleeps end. Links
// are timers too, so they are as late as this, whatever takes the CPU.
func probeTimers(ctx context.Context, deadline time.Time) time.Duration {
	const nap = 10 * time.Millisecond
	return probe(ctx, deadline, 0, 99, func() { time.Sleep(nap) }) - nap
}

// probeDisk returns the 90th percentile of a small synced write in dir.
func probeDisk(ctx context.Context, deadline time.Time, dir string) (time.Duration, error) {
	f, err := os.CreateTemp(dir, "probe-")
	if err != nil {
		return 0, err
	}
	defer f.Close()
	delay := probe(ctx, deadline, 250*time.Millisecond, 90, func() {
		if err == nil {
			_, err = f.WriteString(".")
		}
		if err == nil {
			err = f.Sync()
		}
	})
	return delay, err
}

// probe times step at least once and until the deadline, and returns a percentile.
func probe(ctx context.Context, deadline time.Time, pause time.Duration, percentile float64, step func()) time.Duration {
	var times []time.Duration
	for len(times) == 0 || time.Now().Before(deadline) && ctx.Err() == nil {
		began := time.Now()
		step()
		times = append(times, time.Since(began))
		time.Sleep(pause)
	}
	slices.Sort(times)
	return traffic.Percentile(times, percentile)
}
