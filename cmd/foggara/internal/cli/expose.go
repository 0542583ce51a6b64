package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/api/foggara/v1/foggarav1connect"
	"github.com/foggara/foggara/internal/wait"
)

func newExposeCommand(a *app) *cobra.Command {
	var flags tunnelFlags
	var members bool
	cmd := &cobra.Command{
		Use:   "expose NAME HOST:PORT",
		Short: "Serve a TCP program to validators",
		Long: `Connect each stream that a validator opens to NAME on this node with the TCP
program at HOST:PORT. The other side runs foggara forward, or dials in Go.

It runs until it is stopped, and waits for a daemon that restarts. Anyone who
knows the network's name can be a member, so --members makes the program public.`,
		Example: `  foggara expose rpc 127.0.0.1:26657
  foggara expose snapshots 127.0.0.1:8080 --members`,
		Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			options, err := flags.options(args[0])
			if err != nil {
				return err
			}
			if port, err := parseHostPort(args[1]); err != nil || port == 0 {
				return cmp.Or(err, errors.New("no program listens on port 0: give its own port"))
			}
			options.Members = members
			e := &exposure{app: a, request: &foggarav1.ListenRequest{Name: args[0], Options: options}, address: args[1]}
			return e.run(cmd.Context())
		},
	}
	cmd.Flags().BoolVar(&members, "members", false, "serve members that are not validators too")
	flags.add(cmd)
	return cmd
}

// exposure is one run of expose.
type exposure struct {
	*app
	request *foggarav1.ListenRequest
	address string
	started bool
	serving sync.WaitGroup
}

func (e *exposure) run(ctx context.Context) error {
	defer e.serving.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for {
		held, err := e.listen(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case !e.started, connect.CodeOf(err) == connect.CodeAlreadyExists:
			return err
		case held:
			e.notef("Lost the daemon; waiting for it to run again.")
		}
		wait.Sleep(ctx, 250*time.Millisecond)
	}
}

// listen serves streams until its call ends. held says that it had the name.
func (e *exposure) listen(ctx context.Context) (held bool, err error) {
	incoming, err := client(e.app, foggarav1connect.NewDirectServiceClient).Listen(ctx, connect.NewRequest(e.request))
	if err != nil {
		return false, err
	}
	defer incoming.Close()
	if !incoming.Receive() {
		return false, incoming.Err()
	}
	to := "validators"
	if e.request.Options.Members {
		to = "all members"
	}
	if e.started {
		e.notef("The daemon is back.")
	} else if err := e.printf(map[string]any{"name": e.request.Name, "address": e.address, "members": e.request.Options.Members},
		"Exposing %s as %s to %s", e.address, e.request.Name, to); err != nil {
		return true, err
	}
	for e.started = true; incoming.Receive(); {
		next := incoming.Msg()
		e.serving.Go(func() {
			if err := e.serve(ctx, next.Id); err != nil && ctx.Err() == nil {
				e.notef("A stream from %s failed: %s", next.From.GetPeerId(), explain(err))
			}
		})
	}
	return true, incoming.Err()
}

func (e *exposure) serve(ctx context.Context, id uint64) error {
	t, err := e.openTunnel(ctx, &foggarav1.StreamRequest{Accept: id})
	if err != nil {
		return err
	}
	defer t.close()
	conn, err := (&net.Dialer{Timeout: 10 * time.Second}).DialContext(ctx, "tcp", e.address)
	if err != nil {
		return fmt.Errorf("%w: check that the program runs", err)
	}
	return t.join(ctx, conn.(*net.TCPConn))
}
