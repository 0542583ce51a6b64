package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/foggara/foggara/node"
)

type stepJSON struct {
	Step   string  `json:"step"`
	Ms     float64 `json:"ms"`
	Detail string  `json:"detail"`
	Error  string  `json:"error"`
}

func newPingCommand(a *app) *cobra.Command {
	var secretFiles []string
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "ping MULTIADDR",
		Short: "Reach any libp2p node, step by step",
		Long: `Reach a libp2p node with a key made for the purpose, and show each step, the round
trip, and the node's agent, protocols and addresses. It needs no home and no
daemon. Without /p2p/PEER_ID it takes whichever node is there.`,
		Example: `  foggara ping /dns4/seed.example.org/udp/4747/quic-v1/p2p/12D3KooW...
  foggara ping /ip4/192.0.2.7/tcp/4747 --json`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var opts node.PingOptions
			if opts.Secrets, err = loadSecrets(secretFiles); err != nil {
				return err
			}
			ctx, cancel := withTimeout(cmd.Context(), timeout)
			defer cancel()
			return a.ping(ctx, args[0], opts)
		},
	}
	cmd.Flags().StringArrayVar(&secretFiles, "secret-file", nil, "prove the secret in this `FILE`, for a private network")
	cmd.Flags().DurationVar(&timeout, "timeout", 30*time.Second, "give up after this `DURATION`")
	return cmd
}

func (a *app) ping(ctx context.Context, target string, opts node.PingOptions) error {
	addr, err := parseMultiaddr(target)
	if err != nil {
		return err
	}
	var steps []stepJSON
	var rows [][]string
	opts.OnStep = func(s node.PingStep) {
		step, outcome := stepJSON{Step: s.Name, Ms: milliseconds(s.Took), Detail: s.Detail}, s.Detail
		if s.Err != nil {
			step.Error, outcome = s.Err.Error(), "failed: "+s.Err.Error()
		}
		steps, rows = append(steps, step), append(rows, row(s.Name, fmt.Sprintf("%.1fms  %s", step.Ms, outcome)))
	}
	result, err := node.Ping(ctx, addr, opts)
	if err != nil {
		if !a.json {
			_ = writeTable(a.stdout, rows)
		}
		return err
	}
	protocols, addrs := texts(result.Protocols), texts(result.Addrs)
	rows = append(rows, row("Peer ID", result.Peer), row("Round trip", fmt.Sprintf("%.2fms", milliseconds(result.RTT))), row("Agent", orDash(result.Agent)))
	return a.print(map[string]any{
		"peerId": result.Peer.String(), "rttMs": milliseconds(result.RTT), "agent": result.Agent, "protocols": protocols, "addrs": addrs, "steps": steps,
	}, slices.Concat(rows, labelled("Protocols", protocols), labelled("Addresses", addrs))...)
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func texts[T any](values []T) []string {
	out := make([]string, len(values))
	for i, v := range values {
		out[i] = fmt.Sprint(v)
	}
	return out
}
