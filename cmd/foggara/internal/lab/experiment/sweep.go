package experiment

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/pbnjay/memory"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/report"
	"github.com/foggara/foggara/cmd/foggara/internal/lab/scenario"
	"github.com/foggara/foggara/internal/atomicfile"
)

// RunsDir, inside a sweep's directory, keeps the result of each finished run.
const RunsDir = "runs"

// Sweep plays every run that dir does not hold yet, at most jobs at once. Zero
// jobs is one for each core in virtual time, and one on the real clock, where
// runs would delay each other. A run that fails does not stop the others.
func (r Runner) Sweep(ctx context.Context, e *scenario.Experiment, dir string, jobs int) (*report.Sweep, error) {
	sweep, waiting, err := r.plan(e, dir)
	if err != nil {
		return nil, err
	}
	total := len(sweep.Runs)
	if len(waiting) < total {
		r.OnEvent(fmt.Sprintf("%d of %d runs are done already; to run them again, remove %s", total-len(waiting), total, filepath.Join(dir, RunsDir)))
	}
	cores := runtime.GOMAXPROCS(0)
	if jobs == 0 {
		if jobs = 1; r.Virtual {
			jobs = cores
		}
	}
	threads := fmt.Sprint("GOMAXPROCS=", max(1, cores/max(1, min(jobs, len(waiting)))))
	budget := usableMemory()
	room := semaphore.NewWeighted(budget)
	var done atomic.Int64
	done.Store(int64(total - len(waiting)))
	group, live := errgroup.WithContext(ctx)
	group.SetLimit(jobs)
	for _, w := range waiting {
		// A run that is too large for the budget runs alone.
		need := min(w.memory, budget)
		if room.Acquire(live, need) != nil {
			break
		}
		group.Go(func() error {
			defer room.Release(need)
			quiet := r
			quiet.OnEvent = func(string) {}
			quiet.OnStatus = func(line string) { r.OnStatus(fmt.Sprintf("%d of %d done; %s: %s", done.Load(), total, w.label, line)) }
			outcome, err := quiet.finish(live, e.Source, w, dir, threads)
			if err == nil {
				r.OnEvent(fmt.Sprintf("%d of %d: %s: %s", done.Add(1), total, w.label, outcome))
			}
			return err
		})
	}
	err = group.Wait()
	if ctx.Err() != nil {
		return nil, fmt.Errorf("stopped after %d of %d runs: the same command resumes the sweep", done.Load(), total)
	} else if err != nil {
		return nil, err
	}
	sweep.Summarize()
	return sweep, nil
}

// waitingRun is a run that has no result yet.
type waitingRun struct {
	*report.Run
	point  scenario.Point
	label  string
	memory int64
}

// plan lists the runs, and fills in those that dir holds. A result counts only if
// the same binary made it from the same values, so a sweep can grow between calls.
func (r Runner) plan(e *scenario.Experiment, dir string) (sweep *report.Sweep, waiting []waitingRun, err error) {
	program, err := hashFile(r.Command[0])
	if err != nil {
		return nil, nil, err
	}
	points := e.Points()
	sweep = &report.Sweep{Keys: []string{}, Repeat: e.Repeat, Runs: make([]report.Run, len(points))}
	for _, axis := range e.Axes {
		sweep.Keys = append(sweep.Keys, axis.Key)
	}
	for i, point := range points {
		s, err := e.At(point)
		if err != nil {
			return nil, nil, err
		}
		if i == 0 {
			sweep.About = r.about(s.About())
		}
		name := sha256.Sum256(fmt.Append(program, r.Virtual, s.Identity()))
		run := &sweep.Runs[i]
		*run = report.NewRun(e.Values(point), s.Seed())
		run.File = path.Join(RunsDir, fmt.Sprintf("%x.json", name[:8]))
		var saved report.Result
		if data, err := os.ReadFile(filepath.Join(dir, run.File)); err == nil && json.Unmarshal(data, &saved) == nil {
			run.Take(&saved)
			continue
		}
		label := strings.TrimPrefix(fmt.Sprint(e.Label(point), ", seed ", s.Seed()), ", ")
		waiting = append(waiting, waitingRun{run, point, label, s.Memory()})
	}
	return sweep, waiting, os.MkdirAll(filepath.Join(dir, RunsDir), 0o755)
}

// finish plays a run and saves it. One without a result is not saved, so that it is tried again.
func (r Runner) finish(ctx context.Context, source scenario.Source, w waitingRun, dir string, env ...string) (outcome string, err error) {
	result, err := r.run(ctx, source, w.point, env...)
	if err != nil {
		w.Error, w.File = err.Error(), ""
		return "no result: " + w.Error, ctx.Err()
	}
	w.Take(result)
	data, err := json.Marshal(result)
	if err != nil {
		return "", err
	}
	if outcome = "passed"; !result.Passed {
		outcome = "FAILED"
	}
	return outcome, atomicfile.Write(filepath.Join(dir, w.File), data, 0o644)
}

func hashFile(name string) ([]byte, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, f)
	return slices.Clip(sum.Sum(nil)), err
}

// usableMemory leaves a quarter of the machine's, or of a container's, to everything else.
func usableMemory() int64 {
	total := max(memory.TotalMemory(), 1<<30)
	limit, _ := os.ReadFile("/sys/fs/cgroup/memory.max")
	if bytes, err := strconv.ParseUint(strings.TrimSpace(string(limit)), 10, 63); err == nil {
		total = min(total, bytes)
	}
	return int64(total / 4 * 3)
}
