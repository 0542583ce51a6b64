package cli

import (
	"fmt"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
)

type logJSON struct {
	Name      string     `json:"name"`
	Role      string     `json:"role"`
	State     string     `json:"state"`
	Reason    string     `json:"reason"`
	Current   bool       `json:"current"`
	Term      uint64     `json:"term"`
	First     uint64     `json:"first"`
	Applied   uint64     `json:"applied"`
	Confirmed uint64     `json:"confirmed"`
	Head      uint64     `json:"head"`
	Missed    uint64     `json:"missed"`
	Snapshot  uint64     `json:"snapshot"`
	Digest    string     `json:"digest"`
	Bytes     uint64     `json:"bytes"`
	Shared    bool       `json:"shared"`
	Writers   []string   `json:"writers"`
	Feeder    string     `json:"feeder"`
	Path      []string   `json:"path"`
	Slots     []slotJSON `json:"slots"`
	Warnings  []string   `json:"warnings"`
}

type slotJSON struct {
	PeerID    string `json:"peerId"`
	Applied   uint64 `json:"applied"`
	Confirmed uint64 `json:"confirmed"`
	Connected bool   `json:"connected"`
	Lapsed    bool   `json:"lapsed"`
}

func newLogJSON(s *foggarav1.LogStatus) logJSON {
	slots := make([]slotJSON, len(s.Slots))
	for i, slot := range s.Slots {
		slots[i] = slotJSON{slot.PeerId, slot.Applied, slot.Confirmed, slot.Connected, slot.Lapsed}
	}
	return logJSON{
		Name: s.Name, Role: s.Role, State: s.State, Reason: withCommand(s.Reason), Current: s.Current, Term: s.Term,
		First: s.First, Applied: s.Applied, Confirmed: s.Confirmed, Head: s.Head, Missed: s.Missed, Snapshot: s.Snapshot,
		Digest: s.Digest, Bytes: s.Bytes, Shared: s.Shared, Writers: nonNil(s.Writers),
		Feeder: s.Feeder, Path: nonNil(s.Path), Slots: slots, Warnings: nonNil(withCommands(s.Warnings)),
	}
}

func newLogListCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List this node's logs",
		Example: "  foggara log list",
		RunE: func(cmd *cobra.Command, _ []string) error {
			res, err := a.logs().List(cmd.Context(), connect.NewRequest(&foggarav1.LogListRequest{}))
			if err != nil {
				return err
			}
			logs := []logJSON{}
			rows := [][]string{row("NAME", "ROLE", "STATE", "TERM", "FIRST", "APPLIED", "CONFIRMED", "SLOTS", "FEEDER")}
			for _, s := range res.Msg.Logs {
				logs = append(logs, newLogJSON(s))
				rows = append(rows, row(s.Name, s.Role, s.State, s.Term, s.First, s.Applied, s.Confirmed, len(s.Slots), orDash(s.Feeder)))
			}
			return a.print(map[string]any{"logs": logs}, rows...)
		},
	}
}

func newLogStatusCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "status NAME",
		Short: "Show a log and its followers",
		Long: `Show a log on this node. Applied is the newest record that is synced here, and
confirmed the newest that is also synced on every node below this one.

States:
  ok           the writer, or a follower that keeps up
  catching-up  behind its feeder
  no-feeder    looking for a feeder
  pruned       no reachable feeder has the next record; see "log resync"
  diverged     a writer's signature contradicts these records, or they are
               damaged; see "log resync"`,
		Example: "  foggara log status blocks --json",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			res, err := a.logs().Status(cmd.Context(), logRequest(args[0]))
			if err != nil {
				return err
			}
			return a.print(newLogJSON(res.Msg), logRows(res.Msg)...)
		},
	}
}

func logRows(s *foggarav1.LogStatus) [][]string {
	name, state := s.Name, s.State
	if s.Shared {
		name += " (shared)"
	}
	if s.Reason != "" {
		state += ": " + withCommand(s.Reason)
	}
	rows := [][]string{
		row("Log", name), row("Role", s.Role), row("State", state), row("Term", s.Term),
		row("First", s.First), row("Applied", s.Applied), row("Confirmed", s.Confirmed), row("Head", s.Head),
		row("Bytes", s.Bytes), row("Digest", s.Digest), row("Feeder", orDash(s.Feeder)),
	}
	if s.Missed > 0 {
		rows = append(rows, row("Lacks", fmt.Sprintf("records 1 to %d, pruned before this node began", s.Missed)))
	}
	if s.Snapshot > 0 {
		rows = append(rows, row("Snapshot", fmt.Sprint("at LSN ", s.Snapshot)))
	}
	slots := make([]string, len(s.Slots))
	for i, slot := range s.Slots {
		slots[i] = fmt.Sprintf("%s  applied %d, confirmed %d", slot.PeerId, slot.Applied, slot.Confirmed)
		if !slot.Connected {
			slots[i] += ", absent"
		}
		if slot.Lapsed {
			slots[i] += ", beyond the lag cap"
		}
	}
	rows = append(rows, labelled("Writers", s.Writers)...)
	rows = append(rows, labelled("Slots", slots)...)
	return append(rows, labelled("Warnings", withCommands(s.Warnings))...)
}
