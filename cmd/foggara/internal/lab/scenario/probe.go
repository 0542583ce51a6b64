package scenario

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/traffic"
)

// probeTimers returns the 99th percentile of how late timers fire. Links are timers too,
// so they are as late as this, whatever takes the CPU. The times are fixed beforehand:
// a stall then counts for its length, also one that began before the call.
func probeTimers(ctx context.Context, start, end time.Time) time.Duration {
	var late []time.Duration
	for due := start; len(late) == 0 || due.Before(end) && ctx.Err() == nil; due = due.Add(10 * time.Millisecond) {
		time.Sleep(time.Until(due))
		late = append(late, time.Since(due))
	}
	slices.Sort(late)
	return traffic.Percentile(late, 99)
}

// probeDisk returns the 90th percentile of a small synced write in dir.
func probeDisk(ctx context.Context, deadline time.Time, dir string) (time.Duration, error) {
	f, err := os.CreateTemp(dir, "probe-")
	if err != nil {
		return 0, err
	}
	defer f.Close()
	var times []time.Duration
	for len(times) == 0 || time.Now().Before(deadline) && ctx.Err() == nil {
		began := time.Now()
		if _, err := f.WriteString("."); err != nil {
			return 0, err
		}
		if err := f.Sync(); err != nil {
			return 0, err
		}
		times = append(times, time.Since(began))
		time.Sleep(250 * time.Millisecond)
	}
	slices.Sort(times)
	return traffic.Percentile(times, 90), nil
}
