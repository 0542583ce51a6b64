package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
)

// maxForwarded bounds the connections in hand. Further ones wait in the kernel's backlog.
const maxForwarded = 256

func newForwardCommand(a *app) *cobra.Command {
	var flags tunnelFlags
	var listen string
	cmd := &cobra.Command{
		Use:   "forward KEY|PEER_ID NAME --listen HOST:PORT",
		Short: "Reach a peer's TCP program through a local port",
		Long: `Listen on HOST:PORT, and carry each TCP connection to NAME at a validator, given
by its key or name, or at any member, given by its peer ID. That peer runs
foggara expose, or listens in Go.

It runs until it is stopped. Whoever can reach HOST:PORT speaks as this node.`,
		Example: `  foggara forward v2 rpc --listen 127.0.0.1:9000
  curl http://127.0.0.1:9000/status`,
		Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := needFlags(cmd, "listen"); err != nil {
				return err
			}
			if _, err := parseHostPort(listen); err != nil {
				return fmt.Errorf("--listen: %w", err)
			}
			options, err := flags.options(args[1])
			if err != nil {
				return err
			}
			to, err := a.resolveTarget(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			l, err := net.Listen("tcp", listen)
			if err != nil {
				return fmt.Errorf("%w: give --listen a free port of this machine", err)
			}
			defer l.Close()
			if !l.Addr().(*net.TCPAddr).IP.IsLoopback() {
				a.notef("Warning: whoever can reach %s speaks to %s as this node.", l.Addr(), args[1])
			}
			if err := a.printf(map[string]string{"listen": l.Addr().String(), "to": to, "name": args[1]},
				"Forwarding %s to %s at %s", l.Addr(), args[1], args[0]); err != nil {
				return err
			}
			a.forward(cmd.Context(), l, &foggarav1.StreamRequest{To: to, Name: args[1], Options: options})
			return nil
		},
	}
	cmd.Flags().StringVar(&listen, "listen", "", "the `HOST:PORT` to listen on; port 0 picks a free one")
	flags.add(cmd)
	return cmd
}

// resolveTarget finds a mistake before the first connection does. A name becomes
// its key, so that a later set cannot give it to another validator.
func (a *app) resolveTarget(ctx context.Context, target string) (string, error) {
	list, err := a.listValidators(ctx)
	if err != nil {
		return "", err
	}
	if _, err := peer.Decode(target); err == nil {
		return target, nil
	}
	set := make([]peerstore.Validator, len(list))
	for i, v := range list {
		if set[i].Key, err = peerstore.ParseKey(v.Key); err != nil {
			return "", err
		}
		set[i].Name = v.Name
	}
	key, err := peerstore.Resolve(set, target)
	if err != nil {
		return "", err
	}
	switch i := slices.IndexFunc(set, func(v peerstore.Validator) bool { return v.Key == key }); {
	case i < 0:
		return "", fmt.Errorf("%s is not in the validator set: see foggara validators, or give a member's peer ID", key.Short())
	case list[i].State == "self":
		return "", errors.New("that validator is this node: connect to the program itself")
	}
	return key.String(), nil
}

// forward serves l until ctx ends.
func (a *app) forward(ctx context.Context, l net.Listener, open *foggarav1.StreamRequest) {
	var serving errgroup.Group
	serving.SetLimit(maxForwarded)
	defer context.AfterFunc(ctx, func() { _ = l.Close() })()
	for ctx.Err() == nil {
		conn, err := l.Accept()
		if err != nil {
			// Such as too many open files, which passes.
			if wait.Sleep(ctx, time.Second) {
				a.notef("Cannot accept a connection: %v", err)
			}
			continue
		}
		serving.Go(func() error {
			if err := a.carry(ctx, conn.(*net.TCPConn), open); err != nil && ctx.Err() == nil {
				a.notef("The connection from %s failed: %s", conn.RemoteAddr(), explain(err))
			}
			return nil
		})
	}
	_ = serving.Wait()
}

func (a *app) carry(ctx context.Context, conn *net.TCPConn, open *foggarav1.StreamRequest) error {
	t, err := a.openTunnel(ctx, open)
	if err != nil {
		_, _ = conn.SetLinger(0), conn.Close()
		return err
	}
	return t.join(ctx, conn)
}
