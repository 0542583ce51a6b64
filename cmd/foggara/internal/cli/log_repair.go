package cli

import (
	"cmp"
	"fmt"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/api/foggara/v1/foggarav1connect"
	"github.com/foggara/foggara/protocols/cascade"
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

func (a *app) logAdmin() foggarav1connect.LogAdminServiceClient {
	return client(a, foggarav1connect.NewLogAdminServiceClient)
}

func newLogPromoteCommand(a *app) *cobra.Command {
	var catchUp time.Duration
	cmd := &cobra.Command{
		Use:   "promote NAME",
		Short: "Make this node the writer",
		Long: `Make this node, which must be a listed writer, the writer under a new term. It
first takes any longer history that a node in reach holds, and says what it
found. It needs no other node, and drops a --from pin.

Records that only unreachable nodes have leave the log's history, and those
nodes become diverged.`,
		Example: "  foggara log promote blocks",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if catchUp < 0 {
				return fmt.Errorf("--catch-up is negative (%s): give a duration such as 10s, or 0 to ask no node", catchUp)
			}
			res, err := a.logAdmin().Promote(cmd.Context(), connect.NewRequest(&foggarav1.LogPromoteRequest{Name: args[0], CatchUp: durationpb.New(catchUp)}))
			if err != nil {
				return err
			}
			p := res.Msg
			rows := [][]string{row(fmt.Sprintf("This node writes log %s in term %d, after LSN %d", args[0], p.Status.Term, p.Status.Applied))}
			switch {
			case p.Taken > 0:
				rows = append(rows, row(fmt.Sprintf("It first took %d records from %s; nodes that answered: %d", p.Taken, cmp.Or(p.From, "its feeder"), p.Answered)))
			case p.Answered == 0:
				rows = append(rows, row("It heard from no other node, so it took no records"))
			case p.Lost == 0:
				rows = append(rows, row(fmt.Sprintf("No node had a longer history; nodes that answered: %d", p.Answered)))
			}
			if p.Lost > 0 {
				rows = append(rows, row(fmt.Sprintf("%d later records were heard of but could not be fetched, and have left the history", p.Lost)))
			}
			return a.print(struct {
				logJSON
				Answered uint32 `json:"answered"`
				Taken    uint64 `json:"taken"`
				From     string `json:"from"`
				Lost     uint64 `json:"lost"`
			}{newLogJSON(p.Status), p.Answered, p.Taken, p.From, p.Lost}, rows...)
		},
	}
	cmd.Flags().DurationVar(&catchUp, "catch-up", cascade.DefaultCatchUp, "spend at most this long on taking a longer history; 0 asks no node")
	return cmd
}

func newLogRemoveCommand(a *app) *cobra.Command {
	req := &foggarav1.LogRemoveRequest{}
	cmd := &cobra.Command{
		Use:   "remove NAME",
		Short: "Stop following a log, and delete this node's copy",
		Long: `Stop following a log, release this node's slot at its feeder, and delete its
records and snapshots here. Other nodes keep theirs. The writer may hold the only
copy, so there it needs --force.`,
		Example: "  foggara log remove blocks",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Name = args[0]
			res, err := a.logAdmin().Remove(cmd.Context(), connect.NewRequest(req))
			if connect.CodeOf(err) == connect.CodeFailedPrecondition {
				return fmt.Errorf("%w with --force", err)
			} else if err != nil {
				return err
			}
			rows := [][]string{row("Removed log " + req.Name)}
			for _, id := range res.Msg.Unreleased {
				rows = append(rows, row("Its feeder "+id+" did not answer, and may hold a slot until that expires or is dropped with log drop-slot"))
			}
			if res.Msg.Listed {
				rows = append(rows, row("network.toml lists it, so the next start opens it again, unless logs.skip in config.toml names it"))
			}
			return a.print(map[string]any{"name": req.Name, "unreleased": nonNil(res.Msg.Unreleased), "listed": res.Msg.Listed}, rows...)
		},
	}
	cmd.Flags().BoolVar(&req.Force, "force", false, "remove it even if this node is its writer")
	return cmd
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
