// Command foggara-cometbft runs a standard CometBFT home on Foggara.
package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	if err := newCommand().ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "Error:", err)
		os.Exit(1)
	}
}

type options struct {
	home, proxyApp string
	listen, peers  []string
}

func newCommand() *cobra.Command {
	var o options
	root := &cobra.Command{
		Use:           "foggara-cometbft",
		Short:         "Run a standard CometBFT home on Foggara",
		Long:          "Run a standard CometBFT home on Foggara.\n\nFoggara's own home is the directory foggara inside it, for use with foggara --home.",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.CompletionOptions.DisableDefaultCmd = true
	user, _ := os.UserHomeDir()
	root.PersistentFlags().StringVar(&o.home, "home", cmp.Or(os.Getenv("CMTHOME"), filepath.Join(user, ".cometbft")), "CometBFT's home, also from CMTHOME")
	root.PersistentFlags().StringArrayVar(&o.listen, "listen", nil, "a multiaddr for Foggara to listen on; may be repeated")

	initialise := &cobra.Command{
		Use:   "init",
		Short: "Make Foggara's home, which start also does, and print the peer ID",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return initHome(o, cmd.OutOrStdout()) },
	}
	run := &cobra.Command{
		Use:   "start",
		Short: "Run the node until it is stopped",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return start(cmd.Context(), o, cmd.OutOrStdout()) },
	}
	run.Flags().StringArrayVar(&o.peers, "peer", nil, "the multiaddr of another node of the chain, ending in /p2p/ID; may be repeated")
	run.Flags().StringVar(&o.proxyApp, "proxy_app", "", "the address of the ABCI application, in place of that in config.toml")
	root.AddCommand(initialise, run)
	return root
}
