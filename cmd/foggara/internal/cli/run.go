package cli

import (
	"context"
	"os"
	"os/signal"
	"slices"
	"syscall"

	logging "github.com/ipfs/go-log/v2"
	"github.com/spf13/cobra"

	"github.com/foggara/foggara/node"
)

func newRunCommand(a *app) *cobra.Command {
	var (
		join, listen, secrets []string
		logFlags              node.Logging
		preferTCP             bool
	)
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the node",
		Long: `Run the node until SIGINT or SIGTERM, and print its multiaddrs. It creates the
home directory if needed. SIGHUP is "foggara reload".

The node needs a network: a network.toml in its home, or --join with the
multiaddr of any member. It then takes that member's network.toml, prints its
fingerprint and saves it. It never replaces one that it has.`,
		Example: `  foggara run
  foggara run --join /dns4/seed.example.org/udp/4747/quic-v1/p2p/12D3KooW...
  foggara run --listen /ip4/127.0.0.1/tcp/4800 --log-level debug`,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			cfg := node.Config{Control: true, PreferTCP: preferTCP}
			if cmd.Flags().Changed("prefer-tcp") {
				cfg.IgnoreFile = []string{"peers.prefer_tcp"}
			}
			if cfg.Home, err = a.home(); err != nil {
				return err
			}
			if cfg.Listen, err = parseAddrs("--listen", listen, parseListenAddr); err != nil {
				return err
			}
			if cfg.Secrets, err = loadSecrets(secrets); err != nil {
				return err
			}
			if cfg.JoinAlso, err = parseAddrs("--join", join, node.ParsePeerAddr); err != nil {
				return err
			}
			// A validator must not die because the reader of its log has.
			signal.Ignore(syscall.SIGPIPE)
			if err := node.SetupLogging(cfg.Home, logFlags); err != nil {
				return err
			}
			return a.runNode(cmd.Context(), cfg)
		},
	}
	cmd.Flags().StringArrayVar(&join, "join", nil, "the `MULTIADDR` of any member of the network, or /dnsaddr/NAME; repeat it for several")
	cmd.Flags().StringArrayVar(&listen, "listen", nil, "a `MULTIADDR` to listen on in this run, in place of the configured ones; repeat it for several")
	cmd.Flags().BoolVar(&preferTCP, "prefer-tcp", false, "use TCP where it gets through, for paths that lose packets (default: as in config.toml)")
	cmd.Flags().StringVar(&logFlags.Level, "log-level", "", "log at this `LEVEL`: debug, info, warn or error (default: as in config.toml)")
	cmd.Flags().StringVar(&logFlags.Format, "log-format", "", "log in this `FORMAT`: text or json (default: as in config.toml)")
	secretFileFlag(cmd, &secrets)
	return cmd
}

func (a *app) runNode(ctx context.Context, cfg node.Config) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP) // never undone, or one could kill the node as it stops
	n, err := node.New(ctx, cfg)
	if err != nil {
		if ctx.Err() != nil {
			// A signal during the start, such as while joining, is a clean stop too.
			return nil
		}
		return err
	}
	// Output that nobody reads, or that cannot be written, must not stop the node.
	go func() { _ = a.printStart(n) }()
	for {
		select {
		case <-hangups:
			_, _ = n.Reload() // it logs the outcome
		case <-ctx.Done():
			return n.Close()
		}
	}
}

func (a *app) printStart(n *node.Node) error {
	network := n.Network()
	// The log has it too, and a log in JSON must have no other line.
	if n.Joined() && logging.GetConfig().Format != logging.JSONOutput {
		a.notef("Joined network %q and saved its network.toml, with fingerprint %s", network.Name, network.Fingerprint())
		if set := n.Identity().Validators(); !slices.Equal(set, network.Validators) {
			a.notef("Took the validator set in force (%d validators), which has replaced the one in network.toml", len(set))
		}
	}
	addrs := []string{}
	var rows [][]string
	for _, addr := range n.Addrs() {
		addrs = append(addrs, addr.String())
		rows = append(rows, row(addr))
	}
	return a.print(map[string]any{
		"peerId": n.ID().String(), "network": network.Name, "fingerprint": network.Fingerprint(), "addrs": addrs,
	}, rows...)
}
