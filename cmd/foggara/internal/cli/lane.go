package cli

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/peerstore"
)

// laneFlag is the value of --lane.
type laneFlag struct {
	lane foggarav1.Lane
	set  bool
}

func addLaneFlag(cmd *cobra.Command, f *laneFlag, usage string) {
	cmd.Flags().Var(f, "lane", usage)
	_ = cmd.RegisterFlagCompletionFunc("lane", cobra.FixedCompletions([]string{"urgent", "bulk"}, cobra.ShellCompDirectiveNoFileComp))
}

func (f *laneFlag) Type() string { return "lane" }

func (f *laneFlag) String() string {
	if !f.set {
		return ""
	}
	return laneName(f.lane)
}

func (f *laneFlag) Set(name string) error {
	lane, ok := foggarav1.Lane_value["LANE_"+strings.ToUpper(name)]
	if !ok {
		return errors.New("the lanes are urgent and bulk")
	}
	*f = laneFlag{foggarav1.Lane(lane), true}
	return nil
}

func laneName(lane foggarav1.Lane) string {
	if lane == foggarav1.Lane_LANE_BULK {
		return "bulk"
	}
	return "urgent"
}

// validatorLabel is how people see a validator: by name, else by shortened key.
func validatorLabel(key, name string) string {
	if name != "" {
		return name
	}
	if k, err := peerstore.ParseKey(key); err == nil {
		return k.Short()
	}
	return key
}
