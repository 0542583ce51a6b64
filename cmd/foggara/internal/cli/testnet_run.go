package cli

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/report"
	"github.com/foggara/foggara/cmd/foggara/internal/lab/scenario"
)

func newTestnetRunCommand(a *app) *cobra.Command {
	var (
		out   string
		check bool
	)
	cmd := &cobra.Command{
		Use:   "run SCENARIO",
		Short: "Run an experiment from a file, and write a report",
		Long: `Runs real nodes over simulated links, with the regions, workloads and faults of
a TOML file, and writes report.html and result.json. It exits 0 only if every
expectation of the file held. docs/testnet.md has the format.`,
		Example: `  foggara testnet run examples/scenarios/partition.toml --out results
  foggara testnet run mine.toml --check`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := scenario.Load(args[0])
			if err != nil {
				return err
			}
			if check {
				return a.printLines(map[string][]string{"plan": s.Plan()}, s.Plan())
			}
			// Now, rather than after a run whose result would have nowhere to go.
			if err := checkWritable(out); err != nil {
				return fmt.Errorf("cannot write the report (%w): name another directory with --out", err)
			}
			if err := quietNodes(); err != nil {
				return err
			}
			a.notef("%s", s)
			result, err := s.Run(cmd.Context(), func(line string) { a.notef("%s", line) })
			if err != nil {
				return err
			}
			if err := report.Write(out, result); err != nil {
				return err
			}
			return a.printVerdict(result, filepath.Join(out, report.PageFile))
		},
	}
	cmd.Flags().StringVar(&out, "out", ".", "the `DIR` for report.html and result.json")
	cmd.Flags().BoolVar(&check, "check", false, "only check the file, and print how it was understood")
	_ = cmd.MarkFlagDirname("out")
	return cmd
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
	failed := 0
	for _, l := range result.Latency {
		rows = append(rows, row(l.Channel, fmt.Sprintf("p50 %.1f ms, p99 %.1f ms", l.P50Ms, l.P99Ms), fmt.Sprint(l.Deliveries, " deliveries")))
	}
	for _, e := range result.Events {
		if e.Error != "" {
			failed++
			rows = append(rows, row("FAILED", e.Action+" "+e.Detail, e.Error))
		}
	}
	for _, v := range result.Expectations {
		verdict := "held"
		if !v.Passed {
			failed++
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
		return fmt.Errorf("%s of %s failed: see %s", counted(failed, "check"), result.Name, page)
	}
	a.notef("Passed. The report is %s", page)
	return nil
}
