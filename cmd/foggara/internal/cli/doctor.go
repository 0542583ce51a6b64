package cli

import (
	"context"
	"fmt"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/node"
)

// doctorTimeout is well above what the checks allow themselves.
const doctorTimeout = time.Minute

func newDoctorCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check the running node, and say what to do",
		Long: `Check the running node: each announced address as a peer finds it, each address
of each unreachable validator, the clock, open files, UDP buffers, free disk and
the binding. It fails if it finds a fault, and not for a warning.`,
		Example: "  foggara doctor",
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), doctorTimeout)
			defer cancel()
			res, err := a.admin().Doctor(ctx, connect.NewRequest(&foggarav1.DoctorRequest{}))
			if err != nil {
				return err
			}
			list, rows, faults := []map[string]string{}, [][]string{}, 0
			for _, f := range res.Msg.Findings {
				detail := withCommand(f.Detail)
				list, rows = append(list, map[string]string{"check": f.Check, "level": f.Level, "detail": detail}), append(rows, row(f.Level, f.Check, detail))
				if f.Level == string(node.Fault) {
					faults++
				}
			}
			if err := a.print(map[string]any{"findings": list, "faults": faults}, rows...); err != nil || faults == 0 {
				return err
			}
			return fmt.Errorf("faults found: %d", faults)
		},
	}
}
