package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
)

func newRootCommand(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "foggara",
		Short: "The network layer of a validator network",
		Long: `Foggara carries messages between validators named by public key, forwards
durable logs down a tree of relays, and gossips heads.

"foggara run" is the daemon. Most other commands talk to it through the
control socket in its home directory.`,
		Example: `  foggara testnet                  # a whole network on this machine
  foggara run --join MULTIADDR     # join a network through any member
  foggara status`,
		SilenceUsage:      true,
		SilenceErrors:     true,
		PersistentPreRunE: checkFlags,
	}
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.PersistentFlags().StringVar(&a.homeFlag, "home", "", "the node's home `DIR` (default $FOGGARA_HOME, else ~/.foggara)")
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print JSON: one object, or one per line for a stream")
	_ = root.MarkPersistentFlagDirname("home")
	root.SetFlagErrorFunc(flagError)

	addGroup(root, "A node",
		newInitCommand(a),
		newRunCommand(a),
		newIDCommand(a),
		newStatusCommand(a),
		newPeersCommand(a),
		newConnectCommand(a),
		newSecretCommand(a),
		newConfigCommand(a),
		newReloadCommand(a),
		newPingCommand(a),
		newDoctorCommand(a),
	)
	addGroup(root, "Validators",
		newKeyCommand(a),
		newBindCommand(a),
		newValidatorsCommand(a),
		newBroadcastCommand(a),
		newSendCommand(a),
		newReceiveCommand(a),
		newChannelsCommand(a),
	)
	addGroup(root, "Streams", newExposeCommand(a), newForwardCommand(a))
	addGroup(root, "Heads, logs and gossip", newHeadsCommand(a), newLogCommand(a), newPubSubCommand(a))
	addGroup(root, "Experiments", newTestnetCommand(a))
	root.AddCommand(newVersionCommand(a))
	root.InitDefaultCompletionCmd()
	checkArguments(root)
	return root
}

// checkFlags holds the rules that are the same for every command.
func checkFlags(cmd *cobra.Command, _ []string) error {
	// A script with an unset variable must not get the default home, a new node
	// key that is then never overwritten, or a feeder that it did not choose.
	for _, name := range []string{"home", "network", "network-file", "validators", "node-key", "from", "channel"} {
		if flag := cmd.Flags().Lookup(name); flag != nil && flag.Changed && flag.Value.String() == "" {
			return fmt.Errorf("--%s is empty: give it a value, or leave the flag out", name)
		}
	}
	if timeout, err := cmd.Flags().GetDuration("timeout"); err == nil && timeout < 0 {
		return fmt.Errorf("--timeout is negative (%s): give a positive duration such as 10s, or leave the flag out", timeout)
	}
	if err := cmp.Or(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups()); err != nil {
		return usageError(cmd, err)
	}
	return expandPaths(cmd)
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}

// checkArguments makes every mistake in the arguments of cmd and of its
// subcommands a one-line failure. Left alone, cobra answers an unknown
// subcommand with the help text and success.
func checkArguments(cmd *cobra.Command) {
	if !cmd.Runnable() {
		cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
	check := cmd.Args
	if check == nil {
		check = cobra.NoArgs
	}
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		err := check(cmd, args)
		switch {
		case err == nil:
			return nil
		case cmd.HasSubCommands() && len(args) > 0 && check(cmd, nil) == nil:
			return unknownCommand(cmd, args[0])
		default:
			return fmt.Errorf("wrong arguments (%d given): the usage is %s", len(args), strings.TrimSuffix(cmd.UseLine(), " [flags]"))
		}
	}
	for _, sub := range cmd.Commands() {
		checkArguments(sub)
	}
}

func unknownCommand(parent *cobra.Command, name string) error {
	parent.SuggestionsMinimumDistance = 2
	if near := parent.SuggestionsFor(name); len(near) > 0 {
		return fmt.Errorf("unknown command %q: did you mean %s %s?", name, parent.CommandPath(), near[0])
	}
	return usageError(parent, fmt.Errorf("unknown command %q", name))
}

// flagError blames a misspelt command rather than the flags that follow it.
func flagError(cmd *cobra.Command, err error) error {
	if args := cmd.Flags().Args(); len(args) > 0 && cmd.HasSubCommands() {
		return unknownCommand(cmd, args[0])
	}
	if bad, ok := errors.AsType[*strconv.NumError](err); ok && (bad.Func == "ParseInt" || bad.Func == "ParseUint") {
		want := "want a whole number, without a sign or a unit"
		if errors.Is(bad, strconv.ErrRange) {
			want = "the number is too large"
		}
		err = errors.New(strings.Replace(err.Error(), bad.Error(), want, 1))
	}
	return usageError(cmd, err)
}

func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w: see %s --help", err, cmd.CommandPath())
}
