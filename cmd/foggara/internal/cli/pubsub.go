package cli

import (
	"context"
	"fmt"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/api/foggara/v1/foggarav1connect"
)

func newPubSubCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pubsub",
		Short: "Gossip an application's own messages among all members",
		Long: `Gossip messages, such as transactions, on a topic. They reach every member that is
subscribed, validator or not, and any libp2p peer on the gossipsub topic of that
name. Delivery is best effort: nothing is stored, repeated or ordered.`,
	}
	cmd.AddCommand(newPubCommand(a), newSubCommand(a))
	return cmd
}

func newPubCommand(a *app) *cobra.Command {
	var lines bool
	cmd := &cobra.Command{
		Use:   "pub TOPIC [FILE]",
		Short: "Publish a message",
		Long: `Publish FILE, or stdin, as one message of at most 1,000,000 bytes. The first on a
new topic waits a moment, until the network relays the topic.`,
		Example: `  echo hello | foggara pubsub pub tx
  foggara pubsub pub tx transactions.txt --lines`,
		Args:    cobra.RangeArgs(1, 2),
		PreRunE: checkTopic,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, daemon := cmd.Context(), client(a, foggarav1connect.NewPubSubServiceClient)
			out := struct {
				Topic     string `json:"topic"`
				Published int    `json:"published"`
				Peers     uint32 `json:"peers"`
			}{Topic: args[0]}
			publish := func(payloads [][]byte) error {
				res, err := daemon.Publish(ctx, connect.NewRequest(&foggarav1.PublishRequest{Topic: out.Topic, Payloads: payloads}))
				if err == nil {
					out.Published, out.Peers = out.Published+len(payloads), res.Msg.Peers
				}
				return err
			}
			// An empty request finds a missing daemon before the user types the input.
			err := publish(nil)
			if err == nil && lines {
				err = a.readLines(ctx, args[1:], publish)
			} else if err == nil {
				var payload []byte
				if payload, err = a.readWhole(ctx, args[1:]); err == nil {
					err = publish([][]byte{payload})
				}
			}
			switch {
			case err != nil && out.Published > 0:
				return fmt.Errorf("stopped after line %d: %w", out.Published, err)
			case err != nil:
				return err
			case out.Peers == 0 && out.Published > 0:
				a.notef("No peer is on this topic, so only this node's subscribers got it: see foggara peers.")
			}
			return a.print(out, row("Published", out.Published), row("Peers", out.Peers))
		},
	}
	cmd.Flags().BoolVar(&lines, "lines", false, "publish each line, without its newline, as a message")
	return cmd
}

func newSubCommand(a *app) *cobra.Command {
	var (
		count   uint64
		timeout time.Duration
	)
	cmd := &cobra.Command{
		Use:   "sub TOPIC",
		Short: "Print a topic's messages",
		Long: `Print a topic's messages from now on, one per line: the author's peer ID and the
payload. Control characters are escaped; --json gives the exact payload, in base64.
With --count it stops after N messages, and fails if fewer came.`,
		Example: `  foggara pubsub sub tx --count 1 --timeout 10s --json`,
		Args:    cobra.ExactArgs(1),
		PreRunE: checkTopic,
		RunE: func(cmd *cobra.Command, args []string) error {
			daemon, req := client(a, foggarav1connect.NewPubSubServiceClient), &foggarav1.SubscribeRequest{Topic: args[0]}
			return watch(cmd, count, timeout, "messages", "check the node's peers with foggara peers",
				func(ctx context.Context) (*connect.ServerStreamForClient[foggarav1.PubSubMessage], error) {
					return daemon.Subscribe(ctx, connect.NewRequest(req))
				},
				func(m *foggarav1.PubSubMessage) error {
					if m.Missed > 0 {
						a.notef("%d messages were dropped, since the output is read too slowly.", m.Missed)
					}
					return a.print(struct {
						Topic   string `json:"topic"`
						From    string `json:"from"`
						Payload []byte `json:"payload"`
					}{req.Topic, m.From, nonNil(m.Payload)}, row(m.From, string(m.Payload)))
				})
		},
	}
	cmd.Flags().Uint64Var(&count, "count", 0, "stop after `N` messages (default: no limit)")
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "stop after this long, such as 10s (default: no limit)")
	return cmd
}
