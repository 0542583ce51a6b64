package cli

import (
	"context"
	"net"
	"net/http"
	"time"

	"connectrpc.com/connect"

	"github.com/foggara/foggara/internal/socket"
)

// client returns a client of the home's daemon, as in
// client(a, foggarav1connect.NewNodeServiceClient). It connects at the first
// call, whose error matches socket.ErrNotRunning if there is no daemon.
func client[C any](a *app, newClient func(connect.HTTPClient, string, ...connect.ClientOption) C) C {
	if a.transport == nil {
		a.transport = a.newTransport()
	}
	return newClient(&http.Client{Transport: a.transport}, daemonURL)
}

// daemonURL names no host: every call goes to the control socket.
const daemonURL = "http://foggara"

func (a *app) newTransport() *http.Transport {
	transport := &http.Transport{Protocols: new(http.Protocols), DialContext: a.dial}
	transport.Protocols.SetUnencryptedHTTP2(true)
	return transport
}

func (a *app) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	home, err := a.home()
	if err != nil {
		return nil, &dialError{err}
	}
	conn, err := socket.Dial(ctx, home)
	if err != nil {
		return nil, &dialError{err}
	}
	return conn, nil
}

// dialError lets explain find the cause under the HTTP client's wrapping.
type dialError struct{ error }

func (e *dialError) Unwrap() error { return e.error }

// withTimeout applies a --timeout flag, for which zero means no limit.
func withTimeout(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	if limit == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, limit)
}
