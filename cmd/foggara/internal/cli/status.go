package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/api/foggara/v1/foggarav1connect"
	"github.com/foggara/foggara/protocols/broadcast"
)

// statusTimeout keeps a health check from hanging on a frozen daemon.
const statusTimeout = 20 * time.Second

func newStatusCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show the running node",
		Long: `Show the running node: its identity, its addresses, how many other validators
it reaches, and any warnings. It succeeds only once the daemon serves every
command, so a script can use it to wait for the start.`,
		Example: `  foggara status
  until foggara status >/dev/null 2>&1; do sleep 0.1; done`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), statusTimeout)
			defer cancel()
			res, err := client(a, foggarav1connect.NewNodeServiceClient).Status(ctx, connect.NewRequest(&foggarav1.StatusRequest{}))
			if err != nil {
				return err
			}
			return a.printStatus(res.Msg)
		},
	}
}

func (a *app) printStatus(s *foggarav1.StatusResponse) error {
	s.Warnings = withCommands(s.Warnings)
	validator := cmp.Or(s.Validator, "none")
	if s.ValidatorName != "" {
		validator += " (" + s.ValidatorName + ")"
	}
	weight := broadcast.Weight{Reachable: s.ReachableWeight, Total: s.TotalWeight}
	rows := [][]string{
		row("Peer ID", s.PeerId),
		row("Network", s.Network),
		row("Validator", validator),
		row("Peers", s.Peers),
	}
	if s.Validator != "" {
		rows = append(rows, row("Reachable", fmt.Sprintf("%d of %d other validators", s.ReachableValidators, s.OtherValidators)))
		if weight.Total > 0 {
			rows = append(rows, row("Weight", describeWeight(weight)))
		}
	}
	rows = append(rows, labelled("Addresses", s.Addrs)...)
	rows = append(rows, labelled("Warnings", s.Warnings)...)
	return a.print(struct {
		PeerID              string   `json:"peerId"`
		Network             string   `json:"network"`
		Addrs               []string `json:"addrs"`
		Validator           string   `json:"validator"`
		ReachableValidators uint32   `json:"reachableValidators"`
		OtherValidators     uint32   `json:"otherValidators"`
		Peers               uint32   `json:"peers"`
		Warnings            []string `json:"warnings"`
		ReachableWeight     uint64   `json:"reachableWeight"`
		TotalWeight         uint64   `json:"totalWeight"`
		ReachableShare      float64  `json:"reachableShare"`
	}{s.PeerId, s.Network, nonNil(s.Addrs), s.Validator, s.ReachableValidators, s.OtherValidators, s.Peers, nonNil(s.Warnings), weight.Reachable, weight.Total, weight.Share()}, rows...)
}

func describeWeight(w broadcast.Weight) string {
	verdict := "not more than two thirds"
	if w.Quorum() {
		verdict = "more than two thirds"
	}
	return fmt.Sprintf("%.1f%% is reachable, with this node: %s", 100*w.Share(), verdict)
}

func newPeersCommand(a *app) *cobra.Command {
	type peerJSON struct {
		PeerID    string `json:"peerId"`
		Addr      string `json:"addr"`
		Validator string `json:"validator"`
		Inbound   bool   `json:"inbound"`
		Path      string `json:"path"`
	}
	cmd := &cobra.Command{
		Use:     "peers",
		Short:   "List the connected nodes of this network",
		Example: "  foggara peers --json",
		RunE: func(cmd *cobra.Command, _ []string) error {
			res, err := client(a, foggarav1connect.NewNodeServiceClient).Peers(cmd.Context(), connect.NewRequest(&foggarav1.PeersRequest{}))
			if err != nil {
				return err
			}
			peers := []peerJSON{}
			rows := [][]string{row("PEER ID", "VALIDATOR", "DIRECTION", "ADDRESS", "PATH")}
			for _, p := range res.Msg.Peers {
				direction := "out"
				if p.Inbound {
					direction = "in"
				}
				peers = append(peers, peerJSON{p.PeerId, p.Addr, p.Validator, p.Inbound, p.Path})
				rows = append(rows, row(p.PeerId, orDash(validatorLabel(p.Validator, p.ValidatorName)), direction, p.Addr, p.Path))
			}
			return a.print(map[string]any{"peers": peers}, rows...)
		},
	}
	cmd.AddCommand(newDisconnectCommand(a), newBanCommand(a), newUnbanCommand(a), newBansCommand(a))
	return cmd
}

func newConnectCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "connect MULTIADDR",
		Short: "Connect to a node",
		Long: `Connect to a node of the same network. A failure names its step: resolving the
name, dialling, checking the peer ID, or checking the network.`,
		Example: "  foggara connect /ip4/192.0.2.7/udp/4747/quic-v1/p2p/12D3KooW...",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if _, err := parseMultiaddr(args[0]); err != nil {
				return fmt.Errorf("address: %w", err)
			}
			res, err := client(a, foggarav1connect.NewNodeServiceClient).Connect(cmd.Context(), connect.NewRequest(&foggarav1.ConnectRequest{Addr: args[0]}))
			if err != nil {
				return err
			}
			return a.printf(map[string]string{"peerId": res.Msg.PeerId}, "Connected to %s", res.Msg.PeerId)
		},
	}
}
