package cli

import (
	"fmt"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
)

func newLogPruneCommand(a *app) *cobra.Command {
	req := &foggarav1.LogPruneRequest{}
	cmd := &cobra.Command{
		Use:   "prune NAME --to LSN",
		Short: "Remove old records from this node",
		Long: `Remove this node's records up to and including an LSN. Only whole batches go.
It stops where a follower's slot still holds records, and says which.`,
		Example: "  foggara log prune blocks --to 5000",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Name = args[0]
			res, err := a.logs().Prune(cmd.Context(), connect.NewRequest(req))
			if err != nil {
				return err
			}
			p := res.Msg
			rows := [][]string{row(fmt.Sprintf("Freed %d bytes; log %s starts at LSN %d", p.FreedBytes, req.Name, p.First))}
			if p.HeldBy != "" {
				rows = append(rows, row(fmt.Sprintf("The slot of %s holds the records after LSN %d", p.HeldBy, p.HeldAt)))
			} else if p.First <= req.To {
				rows = append(rows, row(fmt.Sprintf("No further batch ends by LSN %d, and only whole batches go", req.To)))
			}
			return a.print(map[string]any{"first": p.First, "freedBytes": p.FreedBytes, "heldBy": p.HeldBy, "heldAt": p.HeldAt}, rows...)
		},
	}
	cmd.Flags().Uint64Var(&req.To, "to", 0, "the last `LSN` to remove")
	_ = cmd.MarkFlagRequired("to")
	return cmd
}

func newLogDropSlotCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "drop-slot NAME ID",
		Short: "Stop holding records for a follower",
		Long: `Stop holding records for the follower with this peer ID, so that they can be
pruned. A follower that connects again gets a new slot.`,
		Example: "  foggara log drop-slot blocks 12D3KooW...",
		Args:    cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			res, err := a.logs().DropSlot(cmd.Context(), connect.NewRequest(&foggarav1.LogDropSlotRequest{Name: args[0], PeerId: args[1]}))
			if err != nil {
				return err
			}
			return a.printf(newLogJSON(res.Msg), "Dropped the slot; log %s is confirmed to LSN %d", args[0], res.Msg.Confirmed)
		},
	}
}

func newLogPromoteCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "promote NAME",
		Short: "Make this node the writer",
		Long: `Make this node, which must be a listed writer, the writer under a new term. It
needs no other node, and drops a --from pin.

Records that the old writer has and this node lacks leave the log's history,
and nodes that hold them become diverged. Promote the writer with the highest
applied LSN.`,
		Example: "  foggara log promote blocks",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			res, err := a.logs().Promote(cmd.Context(), logRequest(args[0]))
			if err != nil {
				return err
			}
			return a.printf(newLogJSON(res.Msg), "This node writes log %s in term %d, after LSN %d", args[0], res.Msg.Term, res.Msg.Applied)
		},
	}
}

func newLogResyncCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "resync NAME",
		Short: "Bring back a diverged or pruned log",
		Long: `Bring back a log that is diverged or pruned. It saves a forked tail to a file,
drops it and this node's slots, and follows the current writer. A pruned log
starts again at the oldest record that it can find. A damaged store is moved
aside and fetched again. It asks no question.`,
		Example: "  foggara log resync blocks",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			res, err := a.logs().Resync(cmd.Context(), logRequest(args[0]))
			if err != nil {
				return err
			}
			r := res.Msg
			rows := [][]string{row(fmt.Sprintf("Dropped %d records; log %s goes on after LSN %d", r.Dropped, args[0], r.Applied))}
			if r.Dropped == 0 && r.File != "" { // an unreadable database cannot be counted
				rows[0] = row("Dropped the damaged records; log " + args[0] + " starts again")
			}
			if r.File != "" {
				rows = append(rows, row("What was dropped is saved in "+r.File))
			}
			return a.print(map[string]any{"applied": r.Applied, "dropped": r.Dropped, "file": r.File}, rows...)
		},
	}
}

func newLogVerifyCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "verify NAME",
		Short:   "Check the stored records of a log",
		Long:    `Read every stored record and check the digests and the writers' seals. It fails on damage.`,
		Example: "  foggara log verify blocks",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			res, err := a.logs().Verify(cmd.Context(), logRequest(args[0]))
			if err != nil {
				return err
			}
			s := res.Msg
			return a.printf(newLogJSON(s), "Log %s is intact: %d records, digest %s", s.Name, s.Applied+1-s.First, s.Digest)
		},
	}
}
