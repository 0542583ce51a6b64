package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/experiment"
	"github.com/foggara/foggara/cmd/foggara/internal/lab/report"
	"github.com/foggara/foggara/cmd/foggara/internal/lab/scenario"
)

// statusEvery is how often a long run says how far it is.
const statusEvery = 2 * time.Second

type runFlags struct {
	out            string
	check, virtual bool
	jobs           int
}

func newTestnetRunCommand(a *app) *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run SCENARIO",
		Short: "Run an experiment from a file, and write a report",
		Long: `Runs real nodes over simulated links, with the regions, workloads and faults of
a TOML file, and writes report.html, result.json and results.csv. It exits 0
only if every expectation of the file held. docs/scenarios.md has the format.

With --virtual the CPU and the disk take no time, so the result does not depend
on this machine. A file with a [sweep] table runs every combination of its
values, and the same command resumes it after a stop.`,
		Example: `  foggara testnet run examples/scenarios/partition.toml --out results
  foggara testnet run examples/scenarios/growth.toml --virtual --out growth
  foggara testnet run mine.toml --check`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("jobs") && f.jobs < 1 {
				return errors.New("--jobs is below 1: give a number of runs, or leave the flag out")
			}
			e, err := scenario.Load(args[0])
			if err != nil {
				return err
			}
			if f.check {
				return a.printLines(map[string][]string{"plan": e.Plan()}, e.Plan())
			}
			// Now, rather than after a run whose result would have nowhere to go.
			if err := checkWritable(f.out); err != nil {
				return fmt.Errorf("cannot write the report (%w): name another directory with --out", err)
			}
			return a.runExperiment(cmd.Context(), e, f)
		},
	}
	cmd.Flags().StringVar(&f.out, "out", ".", "the `DIR` for report.html, result.json and results.csv")
	cmd.Flags().BoolVar(&f.check, "check", false, "only check the file, and print how it was understood")
	cmd.Flags().BoolVar(&f.virtual, "virtual", false, "run on a virtual clock, on which CPU and disk take no time")
	cmd.Flags().IntVar(&f.jobs, "jobs", 0, "at most `N` runs of a sweep at once (default: one for each core with --virtual, else 1)")
	_ = cmd.MarkFlagDirname("out")
	return cmd
}

func newTestnetChildCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "child",
		Hidden:  true,
		Short:   "Play one run for testnet run, which starts this command",
		Example: "  foggara testnet run SCENARIO",
		RunE: func(*cobra.Command, []string) error {
			if err := quietNodes(); err != nil {
				return err
			}
			return experiment.Child(a.stdin, a.stdout)
		},
	}
}

func (a *app) runExperiment(ctx context.Context, e *scenario.Experiment, f runFlags) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	var mu sync.Mutex
	last := time.Now()
	show := func(quiet time.Duration) func(string) {
		return func(line string) {
			mu.Lock()
			defer mu.Unlock()
			if time.Since(last) >= quiet {
				last = time.Now()
				a.notef("%s", line)
			}
		}
	}
	runner := experiment.Runner{
		Command: []string{self, "testnet", "child"}, Foggara: thisBuild().String(), Virtual: f.virtual,
		Stderr: a.stderr, OnEvent: show(0), OnStatus: show(statusEvery),
	}
	a.notef("%s", e.Plan()[0])
	page := filepath.Join(f.out, report.PageFile)
	if e.Swept {
		sweep, err := runner.Sweep(ctx, e, f.out, f.jobs)
		if err == nil {
			err = report.WriteSweep(f.out, sweep)
		}
		if err != nil {
			return err
		}
		return a.printSweep(sweep, page)
	}
	result, err := runner.Run(ctx, e)
	if err == nil {
		err = report.Write(f.out, result)
	}
	if err != nil {
		return err
	}
	return a.printVerdict(result, page)
}

func checkWritable(dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	probe, err := os.CreateTemp(dir, ".report-")
	if err != nil {
		return err
	}
	defer os.Remove(probe.Name())
	return probe.Close()
}

func (a *app) printVerdict(result *report.Result, page string) error {
	var rows [][]string
	for _, l := range result.Latency {
		rows = append(rows, row(l.Channel, fmt.Sprintf("p50 %.1f ms, p99 %.1f ms", l.P50Ms, l.P99Ms), fmt.Sprint(l.Deliveries, " deliveries")))
	}
	ms := report.Measure{}.Format
	for _, r := range result.Reach {
		rows = append(rows, row(r.Channel, fmt.Sprintf("p50 to two thirds %s, to all %s", ms(r.TwoThirds.P50Ms), ms(r.All.P50Ms)), fmt.Sprintf("%d of %d never arrived", r.Missing, r.Due)))
	}
	for _, e := range result.Events {
		if e.Error != "" {
			rows = append(rows, row("FAILED", e.Action+" "+e.Detail, e.Error))
		}
	}
	for _, v := range result.Expectations {
		verdict := "held"
		if !v.Passed {
			verdict = "FAILED"
		}
		rows = append(rows, row(verdict, v.Expected, v.Observed))
	}
	if err := a.print(result, rows...); err != nil {
		return err
	}
	for _, warning := range result.Warnings {
		a.notef("Warning: %s", warning)
	}
	if !result.Passed {
		return fmt.Errorf("%s of %s failed: see %s", counted(len(result.Failures()), "check"), result.Name, page)
	}
	a.notef("Passed. The report is %s", page)
	return nil
}

func (a *app) printSweep(sweep *report.Sweep, page string) error {
	rows := [][]string{append(slices.Clone(sweep.Keys), "channel")}
	for _, m := range report.Shown() {
		rows[0] = append(rows[0], m.Name)
	}
	for _, point := range sweep.Points {
		var cells []string
		for _, key := range sweep.Keys {
			cells = append(cells, report.Text(point.Values[key]))
		}
		cells = append(cells, point.Channel)
		for _, m := range report.Shown() {
			cells = append(cells, m.Format(point.Figures[m.Name].Median))
		}
		rows = append(rows, cells)
	}
	if err := a.print(sweep, rows...); err != nil {
		return err
	}
	failed := 0
	for _, run := range sweep.Runs {
		name := strings.TrimSpace(fmt.Sprintf("%s (seed %d)", report.Label(sweep.Keys, run.Values), run.Seed))
		for _, warning := range run.Warnings {
			a.notef("Warning: %s: %s", name, warning)
		}
		if !run.Passed {
			failed++
			a.notef("FAILED: %s: %s%s", name, run.Error, strings.Join(run.Failures, "; "))
		}
	}
	if failed > 0 {
		return fmt.Errorf("%d of %s of %s failed: see %s", failed, counted(len(sweep.Runs), "run"), sweep.Name, page)
	}
	a.notef("Passed. The report is %s", page)
	return nil
}
