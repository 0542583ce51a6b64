package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/api/foggara/v1/foggarav1connect"
	"github.com/foggara/foggara/protocols/direct"
)

// tunnelFlags are what expose and forward share.
type tunnelFlags struct {
	lane   laneFlag
	weight uint32
}

func (f *tunnelFlags) add(cmd *cobra.Command) {
	addLaneFlag(cmd, &f.lane, "the `LANE` of what this node sends (default bulk, which delays no vote)")
	cmd.Flags().Uint32Var(&f.weight, "weight", 1, "each stream's part of a busy connection, as a `NUMBER`")
}

func (f *tunnelFlags) options(name string) (*foggarav1.DirectOptions, error) {
	if f.weight < 1 || f.weight > direct.MaxWeight {
		return nil, fmt.Errorf("--weight is %d: give 1 to %d", f.weight, direct.MaxWeight)
	}
	options := &foggarav1.DirectOptions{Weight: f.weight}
	if f.lane.set {
		options.Lane = &f.lane.lane
	}
	return options, direct.CheckName(name)
}

// parseHostPort returns the port.
func parseHostPort(address string) (uint64, error) {
	_, digits, err := net.SplitHostPort(address)
	port, portErr := strconv.ParseUint(digits, 10, 16)
	if err != nil || portErr != nil {
		return 0, fmt.Errorf("%q is not HOST:PORT, as in 127.0.0.1:8080", address)
	}
	return port, nil
}

// tunnel is one Stream call. It has a connection of its own to the daemon, since
// HTTP/2 lets a stalled call use up the window of all that share one.
type tunnel struct {
	stream *connect.BidiStreamForClient[foggarav1.StreamRequest, foggarav1.StreamResponse]
	// close cuts the stream, unless it has ended.
	close func()
}

func (a *app) openTunnel(ctx context.Context, first *foggarav1.StreamRequest) (*tunnel, error) {
	ctx, cancel := context.WithCancel(ctx)
	transport := a.newTransport()
	transport.DisableKeepAlives = true
	stream := foggarav1connect.NewDirectServiceClient(&http.Client{Transport: transport}, daemonURL).Stream(ctx)
	_ = stream.Send(first) // Receive has the reason
	// A call that waits for data watches its context only through its response.
	context.AfterFunc(ctx, func() { _ = stream.CloseResponse() })
	if _, err := stream.Receive(); err != nil {
		cancel()
		return nil, err
	}
	return &tunnel{stream, cancel}, nil
}

// join copies both ways until both directions have ended, and closes conn. If
// either side is cut, so is the other.
func (t *tunnel) join(ctx context.Context, conn *net.TCPConn) error {
	// A program that has stopped reading must not hold up the command's exit.
	defer context.AfterFunc(ctx, func() { _ = conn.SetWriteDeadline(time.Now()) })()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		t.send(conn)
	}()
	ended, err := t.receive(conn)
	t.close()
	if !ended {
		_ = conn.SetLinger(0)
	}
	_ = conn.Close()
	<-sent
	return err
}

func (t *tunnel) send(conn net.Conn) {
	for buf := make([]byte, 32<<10); ; {
		n, err := conn.Read(buf)
		switch {
		case errors.Is(err, io.EOF):
			_ = t.stream.CloseRequest()
		case err != nil:
			t.close()
		case t.stream.Send(&foggarav1.StreamRequest{Data: buf[:n]}) == nil:
			continue
		}
		return
	}
}

// receive returns when the call has ended. ended says that conn has all that the peer sent.
func (t *tunnel) receive(conn *net.TCPConn) (ended bool, err error) {
	for {
		res, err := t.stream.Receive()
		if err != nil && (ended || connect.CodeOf(err) == connect.CodeCanceled) {
			return ended, nil
		} else if err != nil {
			return false, err
		}
		if _, err := conn.Write(res.Data); err != nil {
			return false, nil // the program here has hung up, which is no fault
		}
		if ended = res.End; ended {
			_ = conn.CloseWrite()
		}
	}
}
