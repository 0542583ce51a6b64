package control_test

import (
	"context"
	"io"
	"testing"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/require"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
)

func TestASidecarAnswersRequestsAndHearsOfCancelledOnes(t *testing.T) {
	all := newSidecars(t, "a", "b")
	a, b := all[0], all[1]
	handler := b.direct.Handle(t.Context())
	require.NoError(t, handler.Send(&foggarav1.HandleRequest{Name: "block"}))
	next := func() *foggarav1.HandleResponse {
		res, err := handler.Receive()
		require.NoError(t, err)
		return res
	}
	require.Zero(t, next().Id)
	ask := func(ctx context.Context, to string) <-chan string {
		answer := make(chan string, 1)
		go func() {
			res, err := a.direct.Request(ctx, connect.NewRequest(&foggarav1.RequestRequest{To: to, Name: "block", Payload: []byte("7")}))
			if err != nil {
				answer <- err.Error()
			} else {
				answer <- string(res.Msg.Payload)
			}
		}()
		return answer
	}
	for _, to := range []string{"b", b.key, b.ID().String()} {
		answer := ask(t.Context(), to)
		request := next()
		require.Equal(t, []string{a.key, a.ID().String(), "7"}, []string{request.From.Key, request.From.PeerId, string(request.Payload)})
		require.NoError(t, handler.Send(&foggarav1.HandleRequest{Id: request.Id, Payload: []byte("seven")}))
		require.Equal(t, "seven", <-answer)
	}
	answer := ask(t.Context(), "b")
	require.NoError(t, handler.Send(&foggarav1.HandleRequest{Id: next().Id, Error: "pruned"}))
	require.Contains(t, <-answer, "handler failed: pruned")

	ctx, cancel := context.WithCancel(t.Context())
	ask(ctx, "b")
	id := next().Id
	cancel()
	ended := next()
	require.True(t, ended.Cancelled && ended.Id == id)

	// The name is free once the call has ended.
	require.NoError(t, handler.CloseRequest())
	_, err := handler.Receive()
	require.ErrorIs(t, err, io.EOF)
	require.NoError(t, handler.CloseResponse())
	require.Contains(t, <-ask(t.Context(), "b"), "not_found")
}

func TestASidecarWatchesMembers(t *testing.T) {
	all := newSidecars(t, "a", "b")
	events, err := all[0].direct.WatchMembers(t.Context(), connect.NewRequest(&foggarav1.WatchMembersRequest{}))
	require.NoError(t, err)
	defer events.Close()
	require.True(t, events.Receive() && events.Msg().Up)
	require.NoError(t, all[1].Close())
	require.True(t, events.Receive() && !events.Msg().Up)
	require.Equal(t, all[1].ID().String(), events.Msg().PeerId)
}
