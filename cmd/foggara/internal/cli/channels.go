package cli

import (
	"context"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/api/foggara/v1/foggarav1connect"
	"github.com/foggara/foggara/internal/size"
)

func newChannelsCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "channels",
		Short: "List, open or close channels between validators",
		Long: `List the node's open channels. A channel has queues and inboxes of its own, so
a full one stalls no other. It lasts until it is closed or the daemon stops.

The --channel flag of send, broadcast and receive opens one with the default
settings. A message waits at its sender until the target has opened its channel.`,
		Example: `  foggara channels
  foggara channels open blocks --lane bulk --weight 10`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			res, err := a.channels().ListChannels(cmd.Context(), connect.NewRequest(&foggarav1.ListChannelsRequest{}))
			if err != nil {
				return err
			}
			channels := []map[string]any{}
			rows := [][]string{row("NAME", "LANE", "WEIGHT", "LARGEST", "QUEUED", "UNREAD", "SENT", "RECEIVED")}
			for _, c := range res.Msg.Channels {
				cfg, out := c.Channel, channelJSON(c.Channel)
				out["queued"], out["unread"], out["sent"], out["received"] = c.Queued, c.Unread, c.Sent, c.Received
				channels = append(channels, out)
				rows = append(rows, row(cfg.Name, laneName(cfg.Lane), cfg.Weight, size.Format(cfg.MaxMessageBytes), c.Queued, c.Unread, c.Sent, c.Received))
			}
			return a.print(map[string]any{"channels": channels}, rows...)
		},
	}
	cmd.AddCommand(newChannelsOpenCommand(a), newChannelsCloseCommand(a))
	return cmd
}

func (a *app) channels() foggarav1connect.ChannelsServiceClient {
	return client(a, foggarav1connect.NewChannelsServiceClient)
}

func channelJSON(c *foggarav1.ChannelConfig) map[string]any {
	return map[string]any{
		"name": c.Name, "lane": laneName(c.Lane), "weight": c.Weight, "maxMessageBytes": c.MaxMessageBytes,
		"queueMessages": c.QueueMessages, "queueBytes": c.QueueBytes, "inboxBytes": c.InboxBytes, "rateLimit": c.RateLimit,
	}
}

func newChannelsOpenCommand(a *app) *cobra.Command {
	var lane laneFlag
	cfg := &foggarav1.ChannelConfig{}
	cmd := &cobra.Command{
		Use:   "open NAME",
		Short: "Open a channel",
		Long: `Open a channel on this node; give the same settings on each validator. The
bounds that are not given are those under [messages] in config.toml.`,
		Example: `  foggara channels open votes --max-message 4KiB --rate-limit 1000
  foggara channels open blocks --lane bulk --weight 10`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg.Name, cfg.Lane = args[0], lane.lane
			res, err := a.channels().OpenChannel(cmd.Context(), connect.NewRequest(&foggarav1.OpenChannelRequest{Channel: cfg}))
			if err != nil {
				return err
			}
			return a.printf(channelJSON(res.Msg.Channel), "Channel %s is open on the %s lane", cfg.Name, laneName(cfg.Lane))
		},
	}
	addLaneFlag(cmd, &lane, "the `LANE` to send on: urgent (default) or bulk")
	flags := cmd.Flags()
	flags.Uint32Var(&cfg.Weight, "weight", 0, "a bulk channel's part of a busy connection, `N` from 1 (default) to 1000")
	flags.Var((*size.Flag)(&cfg.MaxMessageBytes), "max-message", "the `SIZE` of its largest message (default 16MiB)")
	flags.Uint64Var(&cfg.QueueMessages, "queue-messages", 0, "let `N` messages wait for each validator")
	flags.Var((*size.Flag)(&cfg.QueueBytes), "queue-bytes", "the `SIZE` of the queue to each validator")
	flags.Var((*size.Flag)(&cfg.InboxBytes), "inbox-bytes", "the `SIZE` of the inbox for each sender")
	flags.Uint64Var(&cfg.RateLimit, "rate-limit", 0, "take at most `N` messages a second from each sender")
	return cmd
}

func newChannelsCloseCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "close NAME",
		Short: "Close a channel",
		Long: `Close a channel, and drop its unread messages. Queued ones get a moment to
arrive; the peering with a validator that does not take them ends.`,
		Example: "  foggara channels close blocks",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if _, err := a.channels().CloseChannel(cmd.Context(), connect.NewRequest(&foggarav1.CloseChannelRequest{Name: args[0]})); err != nil {
				return err
			}
			return a.printf(map[string]string{"name": args[0]}, "Closed channel %s", args[0])
		},
	}
}

// addChannelFlag adds --channel, which fails on a daemon that would ignore it and use a lane.
func (a *app) addChannelFlag(cmd *cobra.Command, name *string, verb string) {
	cmd.Flags().StringVar(name, "channel", "", verb+" the channel `NAME`, which is opened on --lane if it is not open")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if *name == "" {
			return nil
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), statusTimeout)
		defer cancel()
		_, err := a.channels().ListChannels(ctx, connect.NewRequest(&foggarav1.ListChannelsRequest{}))
		return err
	}
}

func newValidatorsDisconnectCommand(a *app) *cobra.Command {
	var holdOff time.Duration
	req := &foggarav1.EndPeeringRequest{}
	cmd := &cobra.Command{
		Use:   "disconnect KEY",
		Short: "End the peering with one validator",
		Long: `End the peering with the validator of this key or name. The connection stays, so
logs and heads go on. Without --for the two peer again at once, also if an
earlier --for held it off. A restart ends the hold too.`,
		Example: `  foggara validators disconnect val3 --for 10m --reason "bad votes"`,
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Validator, req.HoldOff = args[0], durationpb.New(holdOff)
			res, err := client(a, foggarav1connect.NewPeeringsServiceClient).EndPeering(cmd.Context(), connect.NewRequest(req))
			if err != nil {
				return err
			}
			out := map[string]any{"validator": res.Msg.Validator, "holdOffSeconds": holdOff.Seconds()}
			return a.printf(out, "Disconnected %s for %v", validatorLabel(args[0], ""), holdOff)
		},
	}
	cmd.Flags().DurationVar(&holdOff, "for", 0, "make no other peering with it for this `DURATION`")
	cmd.Flags().StringVar(&req.Reason, "reason", "", "the `TEXT` that both nodes show")
	return cmd
}
