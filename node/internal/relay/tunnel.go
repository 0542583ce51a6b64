package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-yamux/v5"

	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/internal/tasks"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
)

const (
	// Each end of a tunnel sends a byte every beat, and ends one that brings
	// nothing at all for silence. A backlog therefore cannot end it.
	beat    = time.Second
	silence = 4 * time.Second

	// circuitWindow is what one circuit of a tunnel may have on its way.
	circuitWindow = 2 << 20
	// maxCircuits lets each end open one to every validator, and a spare.
	maxCircuits = 2 * peerstore.MaxValidators
)

var errSilent = fmt.Errorf("it has been silent for %v", silence)

// tunnel carries all circuits between a node and one relay, in one stream: a QUIC
// connection has room for only 256.
type tunnel struct {
	conn    network.Conn
	session *yamux.Session
	sentry  bool // the node is hidden behind the relay
	silent  atomic.Bool
}

// watched fails a Read that has to wait for too long.
type watched struct {
	network.Stream
	silent *atomic.Bool
}

func (w watched) Read(p []byte) (int, error) {
	_ = w.SetReadDeadline(time.Now().Add(silence))
	n, err := w.Stream.Read(p)
	if os.IsTimeout(err) {
		w.silent.Store(true)
	}
	return n, err
}

// newTunnel takes over a stream on which the tunnel has been agreed.
func newTunnel(stream network.Stream, sentry bool) (t *tunnel, err error) {
	t = &tunnel{conn: stream.Conn(), sentry: sentry}
	t.session, err = streams.NewSession(watched{stream, &t.silent}, circuitWindow, maxCircuits)
	return t, err
}

// leg opens one for a new circuit.
func (t *tunnel) leg(ctx context.Context) (pipe, error) { return t.session.OpenStream(ctx) }

// run serves the legs that the other end opens, until the tunnel or ctx ends or
// wanted returns false. It calls up once legs may be opened.
func (t *tunnel) run(ctx context.Context, up func(), wanted func() bool, serve func(context.Context, pipe)) error {
	group := tasks.New(ctx)
	defer group.Stop()
	group.Go(func(ctx context.Context) {
		<-ctx.Done()
		_ = t.session.Close()
	})
	// Each end's first stream is for its beats.
	beats, err := t.session.OpenStream(ctx)
	if err != nil {
		return err
	}
	group.Go(func(ctx context.Context) {
		defer group.Cancel()
		for wait.Sleep(ctx, beat) && wanted() {
			if _, err := beats.Write([]byte{0}); err != nil {
				return
			}
		}
	})
	up()
	for handle := discard; ; handle = serve {
		leg, err := t.session.AcceptStream()
		if t.silent.Load() {
			// Other streams would go on choosing the dead connection.
			_ = t.conn.Close()
			return errSilent
		} else if err != nil {
			return errors.New("the tunnel was closed")
		}
		group.Go(func(ctx context.Context) {
			defer end(leg)
			handle(ctx, leg)
		})
	}
}

func discard(_ context.Context, beats pipe) { _, _ = io.Copy(io.Discard, beats) }
