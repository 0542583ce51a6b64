package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// trialTimeout ends a trial that hangs. Its sampling time is added to it.
	trialTimeout = 3 * time.Minute
	// rivalAttempts allows for gossipsub, which may drop a message by design.
	rivalAttempts = 3
	closeRuns     = 3
)

// trial builds one network, samples it, and checks that everything arrived. No
// other network exists meanwhile, so none lends it heartbeats or a larger heap.
type trial struct {
	row string
	// variant tells apart the trials of one row.
	variant string
	// rival trials are not profiled, and may be tried again. Foggara gets one attempt.
	rival bool
	// once marks a network too costly to build for each run: it gives all its samples in a row.
	once bool
	// close marks a trial whose verdict needs closeRuns times as many samples to repeat.
	close bool
	// patience is added to the time that the trial may take.
	patience time.Duration
	run      func(ctx context.Context, e *env) error
}

// env is what a trial runs in.
type env struct {
	plan
	samples int    // how many to take
	dir     string // empty, and removed afterwards

	at       cell
	recorded result
	profile  func() (*os.File, error)
	cleanups []func()
	mu       sync.Mutex // guards cleanups, since nodes start in parallel
	// fail ends the trial's context; goroutines that carry traffic report errors through it.
	fail context.CancelCauseFunc
}

// record adds a sample to the trial's row. It counts only if the trial succeeds.
func (e *env) record(column string, value float64) {
	e.recorded.add(cell{e.at.Case, e.at.Row, column}, value)
}

// cleanup runs f when the trial is over and its context has ended, last added first.
func (e *env) cleanup(f func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.cleanups = append(e.cleanups, f)
}

// cleanupLast is cleanup for what must outlive everything added before it.
func (e *env) cleanupLast(f func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.cleanups = slices.Insert(e.cleanups, 0, f)
}

func (e *env) closeLater(c io.Closer) { e.cleanup(func() { _ = c.Close() }) }

// spawn runs f beside the trial, which fails if f does before the trial is over.
// f must return when the trial's context ends.
func (e *env) spawn(f func() error) {
	done := make(chan struct{})
	e.cleanup(func() { <-done })
	go func() {
		defer close(done)
		if err := f(); err != nil {
			e.fail(err)
		}
	}()
}

// sample calls take for each sample wanted, under the CPU profiler if that is on.
func (e *env) sample(take func() error) error {
	if e.profile != nil {
		f, err := e.profile()
		if err != nil {
			return err
		}
		defer func() { _ = f.Close() }()
		if err := pprof.StartCPUProfile(f); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	for range e.samples {
		if err := take(); err != nil {
			return err
		}
	}
	return nil
}

type runner struct {
	settings
	filter   *regexp.Regexp
	profiles string
	dir      string
	progress io.Writer
	result   result
}

// run interleaves the trials of each case: all once, then all again, so that a
// drift in the machine's speed falls on every contender alike.
func (r *runner) run(ctx context.Context) (*result, error) {
	r.result = result{Version: resultVersion, Machine: describeMachine(), Settings: r.settings}
	for _, c := range r.selected() {
		for turn := range r.Runs * r.turns() {
			round, extra := turn/r.turns(), turn%r.turns() > 0
			for _, t := range c.trials(r.plan()) {
				name := strings.TrimSuffix(c.name+": "+t.row+", "+t.variant, ", ")
				if !r.filter.MatchString(name) || t.once && round != r.Runs/2 || extra && !t.close {
					continue
				}
				r.attempt(ctx, c, t, name)
				if ctx.Err() != nil {
					return nil, errors.New("interrupted")
				}
			}
		}
	}
	if len(r.result.Figures)+len(r.result.Failures) == 0 {
		return nil, errors.New(`--only matches no trial: names look like "star: Foggara, TCP, to 100"`)
	}
	return &r.result, nil
}

func (r *runner) turns() int {
	if r.Quick {
		return 1
	}
	return closeRuns
}

func (r *runner) attempt(ctx context.Context, c benchCase, t trial, name string) {
	for attempt := 1; ; attempt++ {
		start := time.Now()
		figures, err := r.runTrial(ctx, c, t, name)
		outcome := ""
		for _, f := range figures {
			outcome += fmt.Sprintf("  %s = %s", f.Column, number(f.Median))
			for _, sample := range f.Samples {
				r.result.add(f.cell, sample)
			}
		}
		if err != nil {
			outcome = "  FAILED: " + err.Error()
		}
		_, _ = fmt.Fprintf(r.progress, "%5.1fs  %-44s%s\n", time.Since(start).Seconds(), name, outcome)
		switch {
		case err == nil || ctx.Err() != nil:
			return
		case t.rival && attempt < rivalAttempts:
			r.result.Retries = append(r.result.Retries, name+": "+err.Error())
		default:
			r.result.Failures = append(r.result.Failures, name+": "+err.Error())
			return
		}
	}
}

var notInFileName = regexp.MustCompile(`[^a-z0-9]+`)

func (r *runner) runTrial(ctx context.Context, c benchCase, t trial, name string) ([]figure, error) {
	dir, err := os.MkdirTemp(r.dir, "foggara-bench-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()

	e := &env{plan: r.plan(), samples: 1, dir: dir, at: cell{Case: c.name, Row: t.row}}
	if t.once {
		e.samples = r.Runs
	}
	if r.profiles != "" && !t.rival {
		e.profile = func() (*os.File, error) {
			if err := os.MkdirAll(r.profiles, 0o755); err != nil {
				return nil, err
			}
			return os.CreateTemp(r.profiles, notInFileName.ReplaceAllString(strings.ToLower(name), "-")+".*.pprof")
		}
	}
	limit := trialTimeout + t.patience + 10*time.Duration(e.samples)*r.Duration
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("not done after %s", limit))
	defer cancel()
	ctx, e.fail = context.WithCancelCause(ctx)

	runtime.GC()
	err = t.run(ctx, e)
	if cause := context.Cause(ctx); cause != nil && (err == nil || errors.Is(err, context.Canceled)) {
		err = cause
	}
	e.fail(nil)
	for _, f := range slices.Backward(e.cleanups) {
		f()
	}
	if err != nil {
		return nil, err
	}
	return e.recorded.Figures, nil
}

// parallel calls f for 0 to n-1, few enough at a time that no accept queue
// overflows, and stops at the first error.
func parallel(n int, f func(i int) error) error {
	calls, ctx := errgroup.WithContext(context.Background())
	calls.SetLimit(8)
	for i := 0; i < n && ctx.Err() == nil; i++ {
		calls.Go(func() error { return f(i) })
	}
	return calls.Wait()
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// await polls until done reports true.
func await(ctx context.Context, what string, done func() bool) error {
	for !done() {
		if err := sleep(ctx, 2*time.Millisecond); err != nil {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
	}
	return nil
}
