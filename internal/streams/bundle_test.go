package streams

import (
	"context"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/tasks"
)

func TestStreamsPastTheRoomOfAConnectionAreBundled(t *testing.T) {
	client, server, group := hosttest.NewQUIC(t), hosttest.NewQUIC(t), tasks.New(t.Context())
	defer group.Stop()
	bundler := &Bundler{Tasks: group, Protocol: testProtocol, Bundle: "/test-bundle/1", Timeout: time.Minute}
	handle := Hello(&Gate{Tasks: group, Timeout: time.Minute, PerPeer: 2}, 16, func(_ context.Context, s *Stream, hello *word) error {
		s.Leave()
		if err := frame.Write(s, hello); err != nil {
			return err
		}
		_, err := io.Copy(s, s)
		return err
	})
	server.SetStreamHandler(testProtocol, handle)
	server.SetStreamHandler(bundler.Bundle, bundler.Handler(handle))
	hosttest.Connect(t, client, server)
	conn := client.Network().Conns()[0]

	open := make([]network.Stream, 600)
	for i := range open {
		require.NoError(t, bundler.Call(t.Context(), conn, time.Minute, &word{}, func(s *Stream) error {
			open[i] = s.Detach()
			return frame.Read(s, new(word), 16)
		}))
	}
	require.Less(t, len(conn.GetStreams()), maxUnbundled+8)
	for i, s := range open {
		var echo word
		require.NoError(t, frame.Write(s, &word{Value: fmt.Sprint(i)}))
		require.NoError(t, frame.Read(s, &echo, 16))
		require.Equal(t, fmt.Sprint(i), echo.Value)
		require.Equal(t, server.ID(), s.Conn().RemotePeer())
		require.NoError(t, s.Reset(), "which leaves the others open")
	}
}
