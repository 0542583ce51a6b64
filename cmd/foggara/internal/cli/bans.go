package cli

import (
	"cmp"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/api/foggara/v1/foggarav1connect"
)

func (a *app) admin() foggarav1connect.AdminServiceClient {
	return client(a, foggarav1connect.NewAdminServiceClient)
}

type banJSON struct {
	Target string `json:"target"`
	Until  string `json:"until"`
}

func newDisconnectCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "disconnect ID",
		Short:   "Close the connections to a peer",
		Long:    `Close every connection to a peer. It may come back at once; "peers ban" keeps it out.`,
		Example: "  foggara peers disconnect 12D3KooW...",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if _, err := a.admin().Disconnect(cmd.Context(), connect.NewRequest(&foggarav1.DisconnectRequest{PeerId: args[0]})); err != nil {
				return err
			}
			return a.printf(map[string]string{"peerId": args[0]}, "Disconnected %s", args[0])
		},
	}
}

func newBanCommand(a *app) *cobra.Command {
	var length lifetime
	cmd := &cobra.Command{
		Use:   "ban ID|CIDR",
		Short: "Keep out a peer, or a range of addresses",
		Long: `Disconnect a peer ID, an IP address or a range of addresses, and neither accept
nor dial it. The ban outlives a restart, and spares no validator. Banning a
target again replaces its time.`,
		Example: `  foggara peers ban 12D3KooW... --for 1h
  foggara peers ban 192.0.2.0/24`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			res, err := a.admin().Ban(cmd.Context(), connect.NewRequest(&foggarav1.BanRequest{Target: args[0], Seconds: time.Duration(length).Seconds()}))
			if err != nil {
				return err
			}
			return a.printf(banJSON{res.Msg.Target, res.Msg.Until}, "Banned %s until %s", res.Msg.Target, cmp.Or(res.Msg.Until, "it is unbanned"))
		},
	}
	cmd.Flags().Var(&length, "for", "end the ban after this `DURATION`, such as 30m or 7d (default never)")
	return cmd
}

func newUnbanCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "unban ID|CIDR",
		Short:   "Lift a ban",
		Example: "  foggara peers unban 192.0.2.0/24",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if _, err := a.admin().Unban(cmd.Context(), connect.NewRequest(&foggarav1.UnbanRequest{Target: args[0]})); err != nil {
				return err
			}
			return a.printf(map[string]string{"target": args[0]}, "Unbanned %s", args[0])
		},
	}
}

func newBansCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "bans",
		Short:   "List the bans in force",
		Example: "  foggara peers bans --json",
		RunE: func(cmd *cobra.Command, _ []string) error {
			res, err := a.admin().ListBans(cmd.Context(), connect.NewRequest(&foggarav1.ListBansRequest{}))
			if err != nil {
				return err
			}
			bans, rows := []banJSON{}, [][]string{row("TARGET", "UNTIL")}
			for _, ban := range res.Msg.Bans {
				bans, rows = append(bans, banJSON{ban.Target, ban.Until}), append(rows, row(ban.Target, orDash(ban.Until)))
			}
			return a.print(map[string]any{"bans": bans}, rows...)
		},
	}
}
