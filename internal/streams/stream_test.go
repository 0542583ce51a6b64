package streams

import (
	"context"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/frame"
)

func TestAStreamEndsWithItsContextUnlessDetached(t *testing.T) {
	echo(t, func(t *testing.T, _ *Gate, conns []network.Conn) {
		ctx, cancel := context.WithCancel(t.Context())
		bound, err := Open(ctx, conns[0], testProtocol, time.Hour, &word{})
		require.NoError(t, err)
		other, err := Open(ctx, conns[0], testProtocol, time.Second, &word{})
		require.NoError(t, err)
		detached := other.Detach()
		cancel()
		time.Sleep(2 * time.Second)
		require.ErrorIs(t, frame.Read(bound, new(word), 64), network.ErrReset)
		require.NoError(t, frame.Read(detached, new(word), 64))
	})
}

func TestAMissingProtocolIsRecognised(t *testing.T) {
	echo(t, func(t *testing.T, _ *Gate, conns []network.Conn) {
		_, err := Open(t.Context(), conns[0], "/other/1", time.Second, nil)
		require.True(t, Unsupported(err), err)
	})
}
