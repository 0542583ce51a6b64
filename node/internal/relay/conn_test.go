package relay

import (
	"errors"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/transport"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/tasks"
)

// stalledLeg closes only once its tunnel moves again.
type stalledLeg struct {
	net.Conn
	moves chan struct{}
}

func (l stalledLeg) CloseWrite() error { return nil }

func (l stalledLeg) Close() error {
	<-l.moves
	return l.Conn.Close()
}

func TestClosingACircuitDoesNotWaitForItsTunnel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		leg := stalledLeg{near, make(chan struct{})}
		c := &conn{pipe: leg, tasks: tasks.New(t.Context()), release: func() {}}
		require.NoError(t, c.Close())
		_, err := c.Read(make([]byte, 1))
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)

		close(leg.moves)
		c.tasks.Stop()
		_, err = far.Write([]byte{1})
		require.Error(t, err)
	})
}

func TestClosingASecuredCircuitWritesNothingToAStalledTunnel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		moves := make(chan struct{})
		close(moves)
		group := tasks.New(t.Context())
		defer group.Stop()
		raw := &conn{pipe: stalledLeg{near, moves}, tasks: group, release: func() {}}
		defer far.Close()
		c, err := closingAtOnce(polite{raw: raw}, nil)
		require.NoError(t, err)

		began := time.Now()
		require.ErrorIs(t, c.CloseWithError(network.ConnGated), net.ErrClosed)
		require.Zero(t, time.Since(began))
	})
}

// polite closes as crypto/tls does.
type polite struct {
	transport.CapableConn
	raw *conn
}

func (p polite) Stat() network.ConnStats { return p.raw.Stat() }

func (p polite) Close() error {
	_ = p.raw.SetWriteDeadline(time.Now().Add(5 * time.Second))
	_, err := p.raw.Write([]byte("goodbye"))
	return errors.Join(err, p.raw.Close())
}
