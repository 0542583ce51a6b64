package control_test

import (
	"context"
	"errors"
	"io"
	"testing"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/require"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/protocols/direct"
)

func TestASidecarStreamIsWholeOrCut(t *testing.T) {
	all := newSidecars(t, "a", "b")
	a, b := all[0], all[1]
	listening, err := b.direct.Listen(t.Context(), connect.NewRequest(&foggarav1.ListenRequest{Name: "raft"}))
	require.NoError(t, err)
	defer listening.Close()
	require.True(t, listening.Receive())
	for _, whole := range []bool{true, false} {
		conn, err := a.Direct().DialPeer(t.Context(), b.ID(), "raft")
		require.NoError(t, err)
		require.True(t, listening.Receive())
		require.Equal(t, a.key, listening.Msg().From.Key)

		ctx, cancel := context.WithCancel(t.Context())
		stream := b.direct.Stream(ctx)
		require.NoError(t, stream.Send(&foggarav1.StreamRequest{Accept: listening.Msg().Id, Data: []byte("hello")}))
		_, err = io.ReadFull(conn, make([]byte, 5))
		require.NoError(t, err)
		if whole {
			require.NoError(t, stream.CloseRequest())
		} else {
			cancel()
			_ = stream.CloseResponse()
		}
		if _, err = io.ReadAll(conn); whole {
			require.NoError(t, err)
		} else {
			require.ErrorIs(t, err, direct.ErrReset)
		}
		cancel()
		_, _, _ = stream.CloseResponse(), stream.CloseRequest(), conn.Close()
	}

	again := b.direct.Stream(t.Context())
	defer func() { _ = again.CloseResponse() }()
	require.NoError(t, errors.Join(again.Send(&foggarav1.StreamRequest{Accept: listening.Msg().Id}), again.CloseRequest()))
	_, err = again.Receive()
	requireCode(t, connect.CodeNotFound, err)
}
