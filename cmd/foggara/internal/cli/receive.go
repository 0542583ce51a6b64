package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/api/foggara/v1/foggarav1connect"
	"github.com/foggara/foggara/internal/text"
)

const (
	// receiveWindow is how many messages may have left the daemon unprinted,
	// and so the most that killing this process can lose.
	receiveWindow = 1024
	// stopPatience is how long a silent daemon may delay the end of a receive.
	stopPatience = 10 * time.Second
)

func newReceiveCommand(a *app) *cobra.Command {
	var (
		lane    laneFlag
		channel string
		coded   bool
		count   uint64
		timeout time.Duration
	)
	cmd := &cobra.Command{
		Use:   "receive",
		Short: "Print messages from validators",
		Long: `Print messages from other validators, one per line: sender, lane or channel,
and payload. Control characters are escaped; --json gives the exact payload, in
base64.

Messages wait in the daemon until they are received, and each lane has one
consumer at a time. At the timeout or on Ctrl-C, every message already taken is
printed and the rest stay in the daemon. With --count it takes no more than N,
and fails if fewer came.`,
		Example: `  foggara receive
  foggara receive --lane bulk --count 1 --timeout 10s --json
  foggara receive --coded --count 1 --json`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			r := receiver{app: a, channel: channel, limit: math.MaxUint64, timeout: timeout}
			counted := cmd.Flags().Changed("count")
			if counted {
				r.limit = count
			}
			if lane.set {
				r.lanes = []foggarav1.Lane{lane.lane}
			}
			run := r.run
			if coded {
				run = r.runCoded
			}
			switch err := run(cmd.Context()); {
			case err != nil || !counted || r.printed == count:
				return err
			case cmd.Context().Err() != nil:
				return fmt.Errorf("interrupted after %d of %d messages", r.printed, count)
			default:
				return fmt.Errorf("timed out after %s with %d of %d messages: allow more time, or check the senders with foggara validators", timeout, r.printed, count)
			}
		},
	}
	addLaneFlag(cmd, &lane, "the `LANE` to receive from: urgent or bulk (default: both)")
	a.addChannelFlag(cmd, &channel, "receive from")
	addCodedFlag(cmd, &coded, "receive coded messages, in place of those of the lanes")
	cmd.Flags().Uint64Var(&count, "count", 0, "stop after `N` messages (default: no limit)")
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "stop after this long, such as 10s (default: no limit)")
	return cmd
}

// receiver runs one receive stream. It never cancels the stream to stop it,
// since that would drop the messages under way: it closes its own side, and
// prints until the daemon has closed the other.
type receiver struct {
	*app
	lanes   []foggarav1.Lane
	channel string
	limit   uint64
	timeout time.Duration

	granted, printed uint64

	mu     sync.Mutex // orders sends and the close of the sending side
	stream *connect.BidiStreamForClient[foggarav1.ReceiveStreamRequest, foggarav1.ReceiveResponse]
	closed bool
}

func (r *receiver) run(ctx context.Context) error {
	streamCtx, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	ctx, stop := withTimeout(ctx, r.timeout)
	defer stop()
	r.stream = client(r.app, foggarav1connect.NewMessagesServiceClient).ReceiveStream(streamCtx)
	defer func() { _ = r.stream.CloseResponse() }()

	r.grant(&foggarav1.ReceiveStreamRequest{Lanes: r.lanes, Channel: r.channel})
	defer context.AfterFunc(ctx, r.closeRequest)()

	out := bufio.NewWriterSize(r.stdout, 64<<10)
	for {
		// Only time spent waiting for the daemon counts, not a slow stdout.
		patient := afterGrace(ctx, stopPatience, abandon)
		res, err := r.stream.Receive()
		patient()
		switch {
		case errors.Is(err, io.EOF) && ctx.Err() != nil:
			return nil
		case err != nil && streamCtx.Err() != nil:
			return connect.NewError(connect.CodeDeadlineExceeded, err)
		case err != nil:
			return err
		}
		if err := r.write(out, res.Messages); err != nil {
			return err
		}
		if r.printed == r.limit {
			stop()
		} else if r.granted < r.limit && r.granted-r.printed <= receiveWindow/2 {
			r.grant(&foggarav1.ReceiveStreamRequest{})
		}
	}
}

// afterGrace calls f once ctx has been done for a while, unless it is stopped.
func afterGrace(ctx context.Context, grace time.Duration, f func()) (stop func()) {
	stopped := make(chan struct{})
	detach := context.AfterFunc(ctx, func() {
		select {
		case <-time.After(grace):
			f()
		case <-stopped:
		}
	})
	return func() {
		detach()
		close(stopped)
	}
}

// grant fills the window. If the send fails, Receive has the reason.
func (r *receiver) grant(req *foggarav1.ReceiveStreamRequest) {
	req.Credit = min(r.limit, r.printed+receiveWindow) - r.granted
	r.granted += req.Credit
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.closed {
		_ = r.stream.Send(req)
	}
}

func (r *receiver) closeRequest() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	_ = r.stream.CloseRequest()
}

func (r *receiver) write(out *bufio.Writer, messages []*foggarav1.IncomingMessage) error {
	for _, m := range messages {
		r.writeOne(out, laneName(m.Lane), m)
	}
	return out.Flush()
}

// writeOne leaves an error in out, for Flush.
func (r *receiver) writeOne(out *bufio.Writer, lane string, m *foggarav1.IncomingMessage) {
	if r.json {
		_ = writeJSON(out, struct {
			From    string `json:"from"`
			Lane    string `json:"lane"`
			Payload []byte `json:"payload"`
			Peering uint64 `json:"peering"`
			Channel string `json:"channel,omitempty"`
		}{m.From, lane, nonNil(m.Payload), m.Peering, m.Channel})
	} else {
		_, _ = fmt.Fprintf(out, "%s  %-6s  %s\n", text.Clean(validatorLabel(m.From, m.FromName)), cmp.Or(m.Channel, lane), text.Clean(string(m.Payload)))
	}
	r.printed++
}
