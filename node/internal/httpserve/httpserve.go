// Package httpserve runs an HTTP server as one task.
package httpserve

import (
	"context"
	"errors"
	stdlog "log"
	"net"
	"net/http"
	"sync"
	"time"

	logging "github.com/ipfs/go-log/v2"
)

var log = logging.Logger("foggara/http")

// grace is how long a stopping server lets its last responses be read.
const grace = time.Second

// Run serves on l until ctx ends, which also ends each request, or until l
// fails. It returns after every connection has closed.
func Run(ctx context.Context, server *http.Server, l net.Listener) error {
	var conns sync.WaitGroup
	defer conns.Wait()
	server.BaseContext = func(net.Listener) context.Context { return ctx }
	server.MaxHeaderBytes = 16 << 10
	server.ErrorLog = stdlog.New(debugWriter{}, "", 0)
	server.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			conns.Add(1)
		case http.StateClosed, http.StateHijacked:
			conns.Done()
		}
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(l) }()
	select {
	case err := <-failed:
		return errors.Join(err, server.Close())
	case <-ctx.Done():
	}
	last, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	_ = server.Shutdown(last)
	_ = server.Close()
	<-failed
	return nil
}

// debugWriter takes the server's complaints, which any client can cause.
type debugWriter struct{}

func (debugWriter) Write(line []byte) (int, error) {
	log.Debugf("%q", line)
	return len(line), nil
}
