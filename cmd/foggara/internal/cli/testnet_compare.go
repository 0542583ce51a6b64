package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/report"
)

func newTestnetCompareCommand(a *app) *cobra.Command {
	var page string
	cmd := &cobra.Command{
		Use:   "compare A B",
		Short: "Set two results of testnet run side by side",
		Long: `Prints the figures of two runs or sweeps, and the ratio of B's to A's. Each is
the --out directory of testnet run, or its result.json. Points are matched by
their channel and by the keys that both vary. A figure is the median of the
seeds, with their range.`,
		Example: "  foggara testnet compare before after --page change.html",
		Args:    cobra.ExactArgs(2),
		RunE: func(_ *cobra.Command, args []string) error {
			first, err := report.Read(args[0])
			if err != nil {
				return err
			}
			second, err := report.Read(args[1])
			if err != nil {
				return err
			}
			c := report.Compare(first, second)
			if page != "" {
				if err := report.WriteComparison(page, c); err != nil {
					return fmt.Errorf("cannot write the page: %w", err)
				}
			}
			rows := [][]string{row("point", "channel", "figure", "A: "+args[0], "B: "+args[1], "B/A")}
			for _, d := range c.Rows {
				rows = append(rows, row(orDash(report.Label(c.Keys, d.Values)), d.Channel, d.Measure.Name, d.Measure.Describe(d.A), d.Measure.Describe(d.B), d.RatioText()))
			}
			for _, warning := range c.Warnings {
				a.notef("Warning: %s", warning)
			}
			return a.print(c, rows...)
		},
	}
	cmd.Flags().StringVar(&page, "page", "", "also write the comparison as a web page to this `file`")
	return cmd
}
