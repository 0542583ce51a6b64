package control_test

import (
	"math"
	"testing"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/require"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
)

func TestAStreamTakesNoMoreThanItsCredit(t *testing.T) {
	all := newSidecars(t, "a", "b")
	a, b := all[0], all[1]
	req, want := numberedMessages(100)
	_, err := a.messages.Broadcast(t.Context(), connect.NewRequest(req))
	require.NoError(t, err)

	stream := b.receiveStream(t, 3)
	require.Equal(t, want[:3], take(t, stream, 3))
	_, err = b.messages.Receive(t.Context(), connect.NewRequest(&foggarav1.ReceiveRequest{}))
	requireCode(t, connect.CodeFailedPrecondition, err)
	require.NoError(t, stream.Send(&foggarav1.ReceiveStreamRequest{Credit: 7}))
	require.Equal(t, want[3:10], take(t, stream, 7))
	require.NoError(t, stream.CloseRequest())
	require.Empty(t, take(t, stream, 1))

	// The lanes are free at once, and credits that overflow still count as plenty.
	stream = b.receiveStream(t, 2)
	require.NoError(t, stream.Send(&foggarav1.ReceiveStreamRequest{Credit: math.MaxUint64}))
	require.Equal(t, want[10:], take(t, stream, 90))
	require.NoError(t, stream.Send(&foggarav1.ReceiveStreamRequest{Lanes: []foggarav1.Lane{foggarav1.Lane_LANE_BULK}}))
	_, err = stream.Receive()
	requireCode(t, connect.CodeInvalidArgument, err)
}

func TestClosingAStreamInMidFlowLosesNothing(t *testing.T) {
	all := newSidecars(t, "a", "b")
	const batches, size = 100, 50
	req, want := numberedMessages(batches * size)
	sending := all[0].messages.BroadcastStream(t.Context())
	var got []string
	for i := range batches {
		stream := all[1].receiveStream(t, math.MaxUint64)
		require.NoError(t, sending.Send(&foggarav1.BroadcastRequest{Messages: req.Messages[i*size:][:size]}))
		res, err := sending.Receive()
		require.NoError(t, err)
		require.Equal(t, []uint32{2 * size, size, 0, size}, []uint32{res.Attempted, res.Delivered, res.Failed, res.Skipped})
		require.NoError(t, stream.CloseRequest())
		got = append(got, take(t, stream, math.MaxInt)...)
	}
	got = append(got, take(t, all[1].receiveStream(t, math.MaxUint64), len(want)-len(got))...)
	require.Equal(t, want, got)
}
