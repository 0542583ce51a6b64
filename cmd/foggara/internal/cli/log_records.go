package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/api/foggara/v1/foggarav1connect"
	"github.com/foggara/foggara/internal/text"
)

func newLogAppendCommand(a *app) *cobra.Command {
	var (
		w     appender
		whole bool
	)
	cmd := &cobra.Command{
		Use:   "append NAME [FILE]",
		Short: "Append records to a log",
		Long: `Append each line of FILE, or of stdin, as a record, or with --whole the entire
input as one. It prints the bookmark of the last record once all are synced to
this node's disk. If it fails part way, it says how many lines are stored.

With --at the records go to that LSN and those after it. Repeating the same
records is harmless, and different ones are refused. A shared log needs --at.

With --replicas it also waits until that many other listed writers or trusted
peers have synced the records, so that they survive the loss of this node. At
the timeout it fails, and says who has them. They stay in the log.`,
		Example: `  seq 100 | foggara log append blocks
  seq 100 | foggara log append blocks --replicas 1
  foggara log append blocks block.bin --whole --at 101`,
		Args: cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("at") && w.at == 0 {
				return errors.New("--at is 0: the first LSN is 1")
			}
			if cmd.Flags().Changed("timeout") && !cmd.Flags().Changed("replicas") {
				return errors.New("--timeout limits the wait for replicas: give --replicas too")
			}
			w.logs, w.name = a.logs(), args[0]
			if err := w.appendInput(cmd.Context(), a, args[1:], whole); err != nil {
				if w.count > 0 {
					return fmt.Errorf("stopped after line %d, which is stored at %s: %w", w.count, w.bookmark, err)
				}
				return err
			}
			return a.printf(map[string]any{"bookmark": w.bookmark, "records": w.count, "holders": nonNil(w.holders)}, "%s", w.bookmark)
		},
	}
	cmd.Flags().BoolVar(&whole, "whole", false, "append the whole input, byte for byte, as one record")
	cmd.Flags().Uint64Var(&w.at, "at", 0, "the `LSN` of the first record (default: the next)")
	cmd.Flags().Uint32Var(&w.replicas, "replicas", 0, "wait until `N` other writers or trusted peers have synced the records")
	cmd.Flags().DurationVar(&w.timeout, "timeout", 30*time.Second, "with --replicas, fail if a batch waits this long; 0 is no limit")
	return cmd
}

// appender appends batches, and keeps count of what is acknowledged.
type appender struct {
	logs     foggarav1connect.LogServiceClient
	name     string
	at       uint64
	replicas uint32
	timeout  time.Duration

	count    uint64
	bookmark string
	holders  []string
}

func (w *appender) appendInput(ctx context.Context, a *app, args []string, whole bool) error {
	// An empty append finds a missing daemon or log before the user types the
	// input, and gives the bookmark to print for an empty file.
	if err := w.append(ctx, nil); err != nil {
		return err
	}
	if !whole {
		return a.readLines(ctx, args, func(lines [][]byte) error { return w.append(ctx, lines) })
	}
	payload, err := a.readWhole(ctx, args)
	if err != nil {
		return err
	}
	return w.append(ctx, [][]byte{payload})
}

func (w *appender) append(ctx context.Context, payloads [][]byte) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	req := &foggarav1.LogAppendRequest{Name: w.name, Records: make([]*foggarav1.LogRecord, len(payloads))}
	if w.replicas > 0 {
		req.Replicas, req.Timeout = w.replicas, durationpb.New(w.timeout)
	}
	if w.at > 0 {
		req.At = w.at + w.count
	}
	for i, payload := range payloads {
		req.Records[i] = &foggarav1.LogRecord{Payload: payload}
	}
	// Ctrl-C lets a batch finish, so that the count of stored lines is exact.
	call, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	defer afterGrace(ctx, stopPatience, abandon)()
	res, err := w.logs.Append(call, connect.NewRequest(req))
	if err != nil {
		return err
	}
	if w.replicas > 0 && res.Msg.Replication == nil {
		return errors.New("the daemon does not know --replicas: restart it with this version of foggara")
	}
	w.count += uint64(len(payloads))
	w.bookmark, w.holders = res.Msg.Bookmark, res.Msg.Replication.GetHolders()
	return nil
}

func newLogReadCommand(a *app) *cobra.Command {
	var (
		req      = &foggarav1.LogReadRequest{}
		bookmark string
		timeout  time.Duration
	)
	cmd := &cobra.Command{
		Use:   "read NAME",
		Short: "Print the records of a log",
		Long: `Print this node's records from --start to the end, one payload per line. On a
terminal, control characters are escaped. --json adds the LSN and the term, and
is the form to use for payloads that contain newlines.

--wait delays the start until this node has the bookmark's record, so a node
can read what was just appended on another. It fails if that record was
replaced after a promotion, or at the timeout. With --follow, the timeout also
ends the output, and that is a success.`,
		Example: `  foggara log read blocks --start 50 --count 3
  foggara log read blocks --wait 1:100 --timeout 10s --json
  foggara log read blocks --follow`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("count") && req.Count == 0 {
				return errors.New("--count is 0: give 1 or more, or leave the flag out to read all")
			}
			req.Name = args[0]
			limited, cancel := withTimeout(cmd.Context(), timeout)
			defer cancel()
			if cmd.Flags().Changed("wait") {
				_, err := a.logs().Wait(limited, connect.NewRequest(&foggarav1.LogWaitRequest{Name: req.Name, Bookmark: bookmark}))
				if timedOut(err) {
					return fmt.Errorf("timed out after %s waiting for bookmark %s: see foggara log status %s", timeout, bookmark, req.Name)
				}
				if err != nil {
					return err
				}
			}
			if !req.Follow {
				return a.printRecords(cmd.Context(), req)
			}
			if err := a.printRecords(limited, req); limited.Err() == nil && !timedOut(err) {
				return err
			}
			return nil
		},
	}
	cmd.Flags().Uint64Var(&req.Start, "start", 0, "the first `LSN` to print (default: the oldest held)")
	cmd.Flags().Uint64Var(&req.Count, "count", 0, "stop after `N` records (default: all)")
	cmd.Flags().StringVar(&bookmark, "wait", "", "start once this node has the record of this `BOOKMARK`")
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "limit --wait and --follow to this long (default: no limit)")
	cmd.Flags().BoolVar(&req.Follow, "follow", false, "keep printing records as they arrive")
	return cmd
}

type recordJSON struct {
	LSN     uint64 `json:"lsn"`
	Term    uint64 `json:"term"`
	Payload []byte `json:"payload"`
	Proof   []byte `json:"proof,omitempty"`
}

func (a *app) printRecords(ctx context.Context, req *foggarav1.LogReadRequest) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := a.logs().Read(ctx, connect.NewRequest(req))
	if err != nil {
		return err
	}
	defer func() { _ = stream.Close() }()
	out, terminal := bufio.NewWriterSize(a.stdout, 64<<10), isTerminal(a.stdout)
	for stream.Receive() {
		// The writer keeps its first error for Flush.
		for _, r := range stream.Msg().Records {
			switch {
			case a.json:
				_ = writeJSON(out, recordJSON{r.Lsn, r.Term, nonNil(r.Payload), r.Proof})
			case terminal:
				_, _ = fmt.Fprintln(out, text.Clean(string(r.Payload)))
			default:
				_, _ = out.Write(r.Payload)
				_ = out.WriteByte('\n')
			}
		}
		if err := out.Flush(); err != nil {
			return err
		}
	}
	return stream.Err()
}
