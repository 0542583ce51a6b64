package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/live"
)

func newTestnetFaultCommands(a *app) []*cobra.Command {
	commands := []*cobra.Command{{
		Use:   "partition GROUP... --dir DIR",
		Short: "Split a running testnet",
		Long: `Drops every packet between the groups until "testnet heal". A group is node
names joined by commas. The nodes in no group make one more.`,
		Example: "  foggara testnet partition v0,v1 v2,v3 --dir net\n  foggara testnet partition v3 --dir net",
		Args:    cobra.MinimumNArgs(1),
	}, {
		Use:     "heal --dir DIR",
		Short:   "Undo every partition of a running testnet",
		Example: "  foggara testnet heal --dir net",
	}, {
		Use:     "crash NODE... --dir DIR",
		Short:   "Stop nodes of a running testnet, with no goodbye",
		Example: "  foggara testnet crash v1 f0 --dir net",
		Args:    cobra.MinimumNArgs(1),
	}, {
		Use:     "restart NODE... --dir DIR",
		Short:   "Start crashed nodes again, crashing those that run",
		Example: "  foggara testnet restart v1 --dir net",
		Args:    cobra.MinimumNArgs(1),
	}}
	for _, cmd := range commands {
		var dir string
		addDirFlag(cmd, &dir, "the running testnet's `DIR`")
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			if dir == "" {
				return errors.New("--dir is missing: give it the directory that foggara testnet printed")
			}
			fault := live.Fault{Action: cmd.Name(), Groups: [][]string{}}
			for _, arg := range args {
				group := strings.Split(strings.ToLower(strings.ReplaceAll(arg, " ", "")), ",")
				if slices.Contains(group, "") {
					return fmt.Errorf("%q lacks a node's name: join names with commas and no spaces, as in v0,v1", arg)
				}
				fault.Groups = append(fault.Groups, group)
			}
			if err := live.Inflict(cmd.Context(), dir, fault); err != nil {
				return err
			}
			return a.printf(fault, "done: %s", fault)
		}
	}
	return commands
}
