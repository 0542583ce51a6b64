package cli

import (
	"context"
	"fmt"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/api/foggara/v1/foggarav1connect"
	"github.com/foggara/foggara/internal/size"
	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/protocols/cascade"
)

func newLogCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "log",
		Short: "Write, follow and read durable logs",
		Long: `A log is an append-only sequence of records that flows from its writer down a
tree of followers. Each record has a position, its LSN, counted from 1, and the
term of its writer. A bookmark, TERM:LSN, names one record on any node.`,
		Example: `  foggara log create blocks
  seq 100 | foggara log append blocks
  foggara --home other log follow blocks --writer 12D3KooW... --wait
  foggara --home other log read blocks`,
	}
	cmd.AddCommand(
		newLogCreateCommand(a), newLogFollowCommand(a), newLogAppendCommand(a), newLogReadCommand(a),
		newLogListCommand(a), newLogStatusCommand(a), newLogPruneCommand(a), newLogDropSlotCommand(a),
		newLogPromoteCommand(a), newLogResyncCommand(a), newLogVerifyCommand(a), newLogRemoveCommand(a), newLogSnapshotCommand(a),
	)
	return cmd
}

func (a *app) logs() foggarav1connect.LogServiceClient {
	return client(a, foggarav1connect.NewLogServiceClient)
}

func logRequest(name string) *connect.Request[foggarav1.LogRequest] {
	return connect.NewRequest(&foggarav1.LogRequest{Name: name})
}

const retainUsage = "prune all but about the newest `SIZE`, such as 50GiB, as far as followers and snapshots allow (default: keep everything)"

func newLogCreateCommand(a *app) *cobra.Command {
	req := &foggarav1.LogCreateRequest{}
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Start a log with this node as its first writer",
		Long: `Start a log. This node is the first writer, then those named with --writer, who
follow until one is promoted. Followers must list the same writers in the same
order. Repeat the command with a longer list to add writers.

In a shared log every writer appends the same agreed records itself, with
"log append --at".`,
		Example: `  foggara log create blocks
  foggara log create blocks --writer 12D3KooW...`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Name = args[0]
			res, err := a.logs().Create(cmd.Context(), connect.NewRequest(req))
			if err != nil {
				return err
			}
			follow := "foggara log follow " + req.Name
			for _, writer := range res.Msg.Writers {
				follow += " --writer " + writer
			}
			if res.Msg.Shared {
				follow += " --shared"
			}
			return a.print(newLogJSON(res.Msg), row("Log "+req.Name+" is ready. To follow it on another node:"), row("  "+follow))
		},
	}
	cmd.Flags().StringArrayVar(&req.Writers, "writer", nil, "the peer `ID` of a further writer; repeat it for several")
	cmd.Flags().BoolVar(&req.Shared, "shared", false, "let every writer append the same records")
	cmd.Flags().Var((*size.Flag)(&req.RetainBytes), "retain-bytes", retainUsage)
	return cmd
}

func newLogFollowCommand(a *app) *cobra.Command {
	var (
		req     = &foggarav1.LogFollowRequest{}
		wait    bool
		timeout time.Duration
	)
	cmd := &cobra.Command{
		Use:   "follow NAME",
		Short: "Keep a copy of a log, and relay it",
		Long: `Keep a copy of a log and relay it to others, also after a restart. The writers,
in order, are needed unless network.toml lists the log or this node has it.
The node finds a feeder by itself, unless --from pins one.`,
		Example: `  foggara log follow blocks --writer 12D3KooW... --wait
  foggara log follow blocks --from /ip4/192.0.2.7/udp/4747/quic-v1/p2p/12D3KooW...`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Name = args[0]
			ctx, cancel := withTimeout(cmd.Context(), timeout)
			defer cancel()
			// The daemon first syncs the new log, which a short timeout must not cut off.
			call, abandon := context.WithCancel(cmd.Context())
			defer abandon()
			defer afterGrace(ctx, stopPatience, abandon)()
			res, err := a.logs().Follow(call, connect.NewRequest(req))
			if err != nil && call.Err() != nil && timedOut(ctx.Err()) {
				return connect.NewError(connect.CodeDeadlineExceeded, ctx.Err())
			}
			if err != nil {
				return err
			}
			if !wait {
				return a.printf(newLogJSON(res.Msg), "Following log %s", req.Name)
			}
			status, err := a.waitCaughtUp(ctx, res.Msg)
			if timedOut(err) {
				return fmt.Errorf("timed out after %s, and log %s goes on following (%s): see foggara log status %[2]s", timeout, req.Name, logProgress(status))
			}
			if err != nil {
				return err
			}
			if status.Missed > 0 {
				a.notef("This node lacks records 1 to %d, which were pruned before it began. For the state before them: foggara log snapshot get %s --out FILE", status.Missed, req.Name)
			}
			if status.Current {
				a.notef("No writer is in reach, so log %s is only as new as the nodes that answered", req.Name)
			}
			return a.printf(newLogJSON(status), "Log %s has caught up at LSN %d", req.Name, status.Applied)
		},
	}
	cmd.Flags().StringArrayVar(&req.Writers, "writer", nil, "the peer `ID` of a writer; repeat it for all of them, in order")
	cmd.Flags().BoolVar(&req.Shared, "shared", false, "the log is shared among its writers")
	cmd.Flags().StringVar(&req.From, "from", "", "take the log only from the node at this `MULTIADDR`")
	cmd.Flags().Var((*size.Flag)(&req.RetainBytes), "retain-bytes", retainUsage)
	cmd.Flags().BoolVar(&wait, "wait", false, "show progress until this node has caught up")
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "with --wait, fail after this long (default: no limit)")
	return cmd
}

// waitCaughtUp returns the last status that it saw, also with an error.
func (a *app) waitCaughtUp(ctx context.Context, status *foggarav1.LogStatus) (*foggarav1.LogStatus, error) {
	progress := progressLine{app: a, terminal: isTerminal(a.stderr)}
	defer progress.end()
	poll := time.NewTicker(50 * time.Millisecond)
	defer poll.Stop()
	// The goal is fixed when the feeder is first keeping up, or a busy writer
	// could stay ahead for ever.
	var goal uint64
	for {
		switch cascade.State(status.State) {
		case cascade.StateOK:
			if goal == 0 {
				goal = status.Head
			}
			if status.Applied >= goal {
				return status, nil
			}
		case cascade.StateNoFeeder:
			if status.Current {
				return status, nil
			}
		case cascade.StateDiverged, cascade.StatePruned:
			return status, fmt.Errorf("log %s cannot catch up, as it is %s: %s", status.Name, status.State, status.Reason)
		}
		progress.show(status.Name + ": " + logProgress(status))
		select {
		case <-poll.C:
		case <-ctx.Done():
			return status, ctx.Err()
		}
		res, err := a.logs().Status(ctx, logRequest(status.Name))
		if err != nil {
			return status, err
		}
		status = res.Msg
	}
}

func logProgress(s *foggarav1.LogStatus) string {
	line := fmt.Sprintf("%s, at LSN %d", s.State, s.Applied)
	if s.Head > 0 {
		line += fmt.Sprintf(" of %d (%d%%)", s.Head, int(100*float64(s.Applied)/float64(s.Head)))
	}
	if s.Feeder == "" && s.Reason != "" {
		line += ": " + s.Reason
	}
	return line
}

// progressLine redraws one line on a terminal. Elsewhere it prints a line when
// there is news, at most once a second.
type progressLine struct {
	*app
	terminal bool
	last     string
	shown    time.Time
}

func (p *progressLine) show(line string) {
	switch {
	case line == p.last:
		return
	case p.terminal:
		// Wrapping is off meanwhile, since a wrapped line cannot be redrawn.
		_, _ = fmt.Fprintf(p.stderr, "\r\x1b[K\x1b[?7l%s\x1b[?7h", text.Clean(line))
	case time.Since(p.shown) < time.Second:
		return
	default:
		p.notef("%s", line)
	}
	p.last, p.shown = line, time.Now()
}

func (p *progressLine) end() {
	if p.terminal && p.last != "" {
		_, _ = fmt.Fprint(p.stderr, "\r\x1b[K")
	}
}
