package cli

import (
	"bufio"
	"context"
	"fmt"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/api/foggara/v1/foggarav1connect"
)

// codedWait is the longest that one call waits, and so that Ctrl-C does.
const codedWait = 250 * time.Millisecond

// addCodedFlag comes after addChannelFlag, so that a refused command opens no channel.
func addCodedFlag(cmd *cobra.Command, coded *bool, usage string) {
	cmd.Flags().BoolVar(coded, "coded", false, usage)
	prepare := cmd.PreRunE
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		for _, other := range []string{"to", "lane", "channel"} {
			if *coded && cmd.Flags().Changed(other) {
				return fmt.Errorf("a coded message goes to the whole set, on no lane or channel: leave out --%s or --coded", other)
			}
		}
		return prepare(cmd, args)
	}
}

func (b *broadcaster) sendCoded(ctx context.Context, a *app, args []string, lines bool) error {
	daemon := client(a, foggarav1connect.NewCodedServiceClient)
	status, err := daemon.Status(ctx, connect.NewRequest(&foggarav1.CodedStatusRequest{}))
	if err != nil {
		return err
	}
	send := func(payloads [][]byte) error {
		for _, payload := range payloads {
			res, err := daemon.Broadcast(ctx, connect.NewRequest(&foggarav1.CodedBroadcastRequest{Payload: payload}))
			if err != nil {
				return err
			}
			b.count(1, res.Msg)
			b.SkippedValidators = appendNew(b.SkippedValidators, res.Msg.SkippedValidators)
		}
		return nil
	}
	if lines {
		return a.readLines(ctx, args, send)
	}
	payload, err := a.readUpTo(ctx, args, int(status.Msg.MaxPayload), "raise coded.max_payload on every validator, or split it")
	if err != nil {
		return err
	}
	return send([][]byte{payload})
}

// runCoded takes one message at a time. It lets each call run to its end, since
// cancelling one could drop the message that it has taken.
func (r *receiver) runCoded(ctx context.Context) error {
	calls, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	ctx, stop := withTimeout(ctx, r.timeout)
	defer stop()
	daemon, out := client(r.app, foggarav1connect.NewCodedServiceClient), bufio.NewWriter(r.stdout)
	for first := true; r.printed < r.limit && (first || ctx.Err() == nil); first = false {
		wait := codedWait
		if deadline, ok := ctx.Deadline(); ok {
			wait = min(wait, time.Until(deadline))
		}
		patient := afterGrace(ctx, stopPatience, abandon)
		res, err := daemon.Receive(calls, connect.NewRequest(&foggarav1.CodedReceiveRequest{Wait: durationpb.New(wait)}))
		patient()
		if err != nil && calls.Err() != nil {
			return connect.NewError(connect.CodeDeadlineExceeded, err)
		} else if err != nil {
			return err
		}
		if m := res.Msg.Message; m != nil {
			if m.Dropped > 0 {
				r.notef("The daemon's inbox was full, and lost %d coded messages: receive sooner, or raise coded.inbox_bytes.", m.Dropped)
			}
			r.writeOne(out, "coded", &foggarav1.IncomingMessage{From: m.From, FromName: m.FromName, Payload: m.Payload})
			if err := out.Flush(); err != nil {
				return err
			}
		}
	}
	return nil
}
