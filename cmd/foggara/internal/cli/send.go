package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/api/foggara/v1/foggarav1connect"
)

func newBroadcastCommand(a *app) *cobra.Command {
	var (
		b            = broadcaster{FailedValidators: []string{}}
		lines, coded bool
	)
	cmd := &cobra.Command{
		Use:   "broadcast [FILE]",
		Short: "Send a message to the validators",
		Long: `Send FILE, or stdin, as one message to the whole validator set or to those
named with --to. Empty input is an empty message.

It never waits on a full queue, and exits 0 whatever the counts. Delivered
means queued for a live peering. Failed means that the validator is unreachable
or its queue is full. Skipped is this node, a repeat, or a key that is unknown
or unverified.

With --coded, a large message reaches the whole set in about the time of one
upload, and is read with receive --coded. Validators whose release lacks that
are skipped, and named. It fails while earlier ones still take all the room.`,
		Example: `  echo hello | foggara broadcast
  foggara broadcast block.bin --lane bulk --to val1 --to val2
  foggara broadcast block.bin --coded
  seq 1000 | foggara broadcast --lines --json`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			b.messages = client(a, foggarav1connect.NewMessagesServiceClient)
			send := b.sendInput
			if coded {
				send = b.sendCoded
			}
			if err := send(cmd.Context(), a, args, lines); err != nil {
				if b.sent > 0 {
					return fmt.Errorf("stopped after line %d: %w", b.sent, err)
				}
				return err
			}
			rows := [][]string{
				row("Attempted", b.Attempted), row("Delivered", b.Delivered),
				row("Failed", b.Failed), row("Skipped", b.Skipped),
			}
			for _, key := range b.FailedValidators {
				rows = append(rows, row("Failed for", validatorLabel(key, "")))
			}
			for _, key := range b.SkippedValidators {
				rows = append(rows, row("Skipped for", validatorLabel(key, "")))
			}
			return a.print(b, rows...)
		},
	}
	cmd.Flags().StringArrayVar(&b.to, "to", nil, "a validator's `KEY` or name; repeat it for several (default: the whole set)")
	cmd.Flags().BoolVar(&lines, "lines", false, "send each line, without its newline, as a message")
	addLaneFlag(cmd, &b.lane, "the `LANE` to send on: urgent (default) or bulk")
	a.addChannelFlag(cmd, &b.channel, "send on")
	addCodedFlag(cmd, &coded, "send by erasure-coded broadcast, which is faster for a large message")
	return cmd
}

// broadcaster sends payloads and sums the results, which are its JSON form.
type broadcaster struct {
	messages foggarav1connect.MessagesServiceClient
	lane     laneFlag
	channel  string
	to       []string
	sent     int

	Attempted         uint64   `json:"attempted"`
	Delivered         uint64   `json:"delivered"`
	Failed            uint64   `json:"failed"`
	Skipped           uint64   `json:"skipped"`
	FailedValidators  []string `json:"failedValidators"`
	SkippedValidators []string `json:"skippedValidators,omitempty"`
}

func (b *broadcaster) sendInput(ctx context.Context, a *app, args []string, lines bool) error {
	// An empty request finds a missing daemon before the user types the input.
	if err := b.send(ctx, nil); err != nil {
		return err
	}
	if !lines {
		payload, err := a.readWhole(ctx, args)
		if err != nil {
			return err
		}
		return b.send(ctx, [][]byte{payload})
	}
	// Every message repeats the targets, which must not swell a request past its limit.
	perRequest := max(1, batchBytes/(1+len(strings.Join(b.to, " "))))
	return a.readLines(ctx, args, func(lines [][]byte) error {
		for part := range slices.Chunk(lines, perRequest) {
			if err := b.send(ctx, part); err != nil {
				return err
			}
		}
		return nil
	})
}

func (b *broadcaster) send(ctx context.Context, payloads [][]byte) error {
	req := &foggarav1.BroadcastRequest{}
	for _, payload := range payloads {
		req.Messages = append(req.Messages, &foggarav1.OutgoingMessage{Payload: payload, Lane: b.lane.lane, To: b.to, Channel: b.channel})
	}
	res, err := b.messages.Broadcast(ctx, connect.NewRequest(req))
	if err != nil {
		return err
	}
	b.count(len(payloads), res.Msg)
	return nil
}

// broadcastCounts is the answer to a broadcast, coded or not.
type broadcastCounts interface {
	GetAttempted() uint32
	GetDelivered() uint32
	GetFailed() uint32
	GetSkipped() uint32
	GetFailedValidators() []string
}

func (b *broadcaster) count(messages int, res broadcastCounts) {
	b.sent += messages
	b.Attempted += uint64(res.GetAttempted())
	b.Delivered += uint64(res.GetDelivered())
	b.Failed += uint64(res.GetFailed())
	b.Skipped += uint64(res.GetSkipped())
	b.FailedValidators = appendNew(b.FailedValidators, res.GetFailedValidators())
}

func appendNew(keys, more []string) []string {
	for _, key := range more {
		if !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}

func newSendCommand(a *app) *cobra.Command {
	var lane laneFlag
	req := &foggarav1.SendRequest{}
	cmd := &cobra.Command{
		Use:   "send KEY [FILE]",
		Short: "Send a message to one validator",
		Long: `Send FILE, or stdin, as one message to the validator with this key or name.
It fails, with the reason, unless the message is queued for a live peering.`,
		Example: `  echo hello | foggara send val1
  foggara send ed25519:bd9914d1... block.bin --lane bulk
  foggara send val1 tx.bin --channel mempool --wait`,
		Args: cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			payload, err := a.readWhole(cmd.Context(), args[1:])
			if err != nil {
				return err
			}
			req.To, req.Payload, req.Lane = args[0], payload, lane.lane
			res, err := client(a, foggarav1connect.NewMessagesServiceClient).Send(cmd.Context(), connect.NewRequest(req))
			if err != nil {
				return err
			}
			out := map[string]any{"to": res.Msg.To, "lane": laneName(max(lane.lane, res.Msg.Lane)), "bytes": len(payload)}
			if req.Channel != "" {
				out["channel"] = req.Channel
			}
			return a.printf(out, "Queued %d bytes for %s", len(payload), validatorLabel(args[0], ""))
		},
	}
	addLaneFlag(cmd, &lane, "the `LANE` to send on: urgent (default) or bulk")
	a.addChannelFlag(cmd, &req.Channel, "send on")
	cmd.Flags().BoolVar(&req.Wait, "wait", false, "wait for room if the queue is full")
	return cmd
}
