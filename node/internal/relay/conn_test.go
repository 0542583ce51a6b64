package relay

import (
	"net"
	"os"
	"testing"
	"testing/synctest"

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
