package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/live"
	"github.com/foggara/foggara/cmd/foggara/internal/lab/scenario"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/testnet"
)

const (
	// sampleFanout is small, so that seven nodes already make a tree with relays.
	sampleFanout = 3
	// On bad enough links the nodes never all connect, which is worth showing too.
	connectPatience = 10 * time.Second
)

type testnetFlags struct {
	config          testnet.Config
	bandwidth, loss string
	duration        time.Duration
	fanout          int
	idle            bool
}

func newTestnetCommand(a *app) *cobra.Command {
	var f testnetFlags
	cmd := &cobra.Command{
		Use:   "testnet",
		Short: "Run a whole network on this machine",
		Long: `Runs validators and followers in this process, on real loopback sockets, and
shows how they fare. The validators exchange sample votes, and v0 appends to a
log that the others follow. Any other message is displayed.

Each node has a home under DIR with a working control socket, so every other
command works on it. With --idle the testnet sends and receives nothing, and
your own program can be the workload.`,
		Example: `  foggara testnet
  foggara testnet --validators 10 --latency 50ms --bandwidth 20Mbit --loss 0.5%
  foggara testnet --dir net --idle   # then: foggara --home net/v1 receive`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.resolve(cmd); err != nil {
				return err
			}
			return a.runTestnet(cmd.Context(), f)
		},
	}
	addSizeFlags(cmd, &f.config.Validators, &f.config.Followers, &f.config.Sentries)
	addDirFlag(cmd, &f.config.Dir, "keep the homes in `DIR`, or reuse those it has (default: a temporary one)")
	flags := cmd.Flags()
	flags.DurationVar(&f.duration, "duration", 0, "stop after this long (default: at Ctrl-C)")
	flags.BoolVar(&f.idle, "idle", false, "make no traffic and consume none")
	flags.DurationVar(&f.config.Link.Latency, "latency", 0, "one-way delay between any two nodes, such as 50ms")
	flags.DurationVar(&f.config.Link.Jitter, "jitter", 0, "add up to this much to each packet's delay")
	flags.StringVar(&f.bandwidth, "bandwidth", "", "each node's uplink and downlink `RATE`, such as 100Mbit")
	flags.StringVar(&f.loss, "loss", "", "`SHARE` of packets to lose, such as 0.5%")
	flags.IntVar(&f.fanout, "fanout", 0, "how many followers a node feeds (default 3, or each node's own setting with --idle)")
	cmd.AddCommand(newTestnetInitCommand(a), newTestnetRunCommand(a), newTestnetCompareCommand(a), newTestnetChildCommand(a), newTestnetEntrypointCommand(a))
	cmd.AddCommand(newTestnetFaultCommands(a)...)
	return cmd
}

func addSizeFlags(cmd *cobra.Command, validators, followers, sentries *int) {
	cmd.Flags().IntVar(validators, "validators", 4, "number of validators: v0, v1, ...")
	cmd.Flags().IntVar(followers, "followers", 3, "number of followers: f0, f1, ...")
	cmd.Flags().IntVar(sentries, "sentries", 0, "hide each validator behind `N` sentries: s0-0, s0-1, ... for v0")
}

func addDirFlag(cmd *cobra.Command, dir *string, usage string) {
	cmd.Flags().StringVar(dir, "dir", "", usage)
	_ = cmd.MarkFlagDirname("dir")
}

func (f *testnetFlags) resolve(cmd *cobra.Command) (err error) {
	given := cmd.Flags().Changed
	switch {
	case f.duration < 0 || f.fanout < 0:
		return errors.New("--duration and --fanout cannot be negative")
	case given("dir") && f.config.Dir == "":
		return errors.New("--dir is empty: name a directory, or leave the flag out")
	}
	if given("bandwidth") {
		if f.config.Bandwidth, err = scenario.ParseBandwidth(f.bandwidth); err != nil {
			return fmt.Errorf("--bandwidth: %w", err)
		}
	}
	if given("loss") {
		if f.config.Link.Loss, err = scenario.ParseLoss(f.loss); err != nil {
			return fmt.Errorf("--loss: %w", err)
		}
	}
	if validators, followers := testnet.Size(f.config.Dir); validators > 0 {
		if !given("validators") {
			f.config.Validators = validators
		}
		if !given("followers") {
			f.config.Followers = followers
		}
	}
	if f.fanout == 0 && !f.idle {
		f.fanout = sampleFanout
	}
	f.config.Loopback, f.config.Control = true, true
	f.config.Configure = func(_ string, cfg *node.Config) { cfg.Cascade.MaxFollowers = f.fanout }
	return nil
}

func (a *app) runTestnet(ctx context.Context, f testnetFlags) (err error) {
	if err := quietNodes(); err != nil {
		return err
	}
	if f.config.Dir == "" {
		if f.config.Dir, err = os.MkdirTemp("", "foggara-"); err != nil {
			return err
		}
		defer os.RemoveAll(f.config.Dir)
		signal.Ignore(syscall.SIGPIPE) // so that the homes are removed after "testnet | head" too
	}
	net, err := testnet.New(f.config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, net.Close()) }()
	if err := net.Start(ctx); ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	patient, cancel := context.WithTimeout(ctx, connectPatience)
	defer cancel()
	if err := net.Wait(patient); ctx.Err() != nil {
		return nil
	} else if err != nil {
		a.notef("The nodes are not all connected after %v, and keep trying.", connectPatience)
	}

	if f.duration > 0 {
		// A little longer, so that the last second's status is shown.
		ctx, cancel = context.WithTimeout(ctx, f.duration+100*time.Millisecond)
		defer cancel()
	}
	display := live.Config{
		Dir: f.config.Dir, Idle: f.idle, Out: a.stdout, JSON: a.json,
		Ready: func() error { return a.introduceTestnet(net, f) },
	}
	if isTerminal(a.stdout) && os.Getenv("TERM") != "dumb" {
		display.Size = a.terminalSize
	}
	return live.Run(ctx, net, display)
}

func (a *app) terminalSize() (width, height int) {
	width, height, err := term.GetSize(int(a.stdout.(*os.File).Fd()))
	if err != nil || width == 0 {
		return 80, 24
	}
	return width, height
}

// quietNodes keeps the logs of many nodes from burying the display.
func quietNodes() error {
	level := "error"
	if os.Getenv("GOLOG_LOG_LEVEL") != "" {
		level = ""
	}
	return node.SetupLogging("", node.Logging{Level: level})
}
