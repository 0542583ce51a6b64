package control_test

import (
	"fmt"
	"testing"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/require"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/protocols/broadcast"
)

func TestEveryChannelWorksBothWaysOnOneConnection(t *testing.T) {
	all := newSidecars(t, "a", "b")
	req := &foggarav1.BroadcastRequest{}
	for n := range broadcast.MaxChannels {
		req.Messages = append(req.Messages, &foggarav1.OutgoingMessage{Channel: fmt.Sprint(n), Lane: foggarav1.Lane(n % 2), Payload: []byte{byte(n)}})
	}
	for _, s := range all {
		res, err := s.messages.Broadcast(t.Context(), connect.NewRequest(req))
		require.NoError(t, err)
		require.EqualValues(t, broadcast.MaxChannels, res.Msg.Delivered)
	}
	for i, s := range all {
		for n, sent := range req.Messages {
			_, err := all[1-i].channels.Flush(t.Context(), connect.NewRequest(&foggarav1.FlushRequest{Channel: sent.Channel}))
			require.NoError(t, err)
			res, err := s.messages.Receive(t.Context(), connect.NewRequest(&foggarav1.ReceiveRequest{Channel: sent.Channel}))
			require.NoError(t, err)
			got := res.Msg.Messages[0]
			require.Equal(t, []any{sent.Channel, sent.Lane, []byte{byte(n)}, uint64(1)}, []any{got.Channel, got.Lane, got.Payload, got.Peering})
		}
	}
}

func TestARefusedCallOpensNoChannel(t *testing.T) {
	a := newSidecars(t, "a")[0]
	good := &foggarav1.OutgoingMessage{Channel: "good"}
	var many []*foggarav1.OutgoingMessage
	for n := range broadcast.MaxChannels {
		many = append(many, &foggarav1.OutgoingMessage{Channel: fmt.Sprint(n)})
	}
	for _, rest := range [][]*foggarav1.OutgoingMessage{{{Channel: "no good"}}, {{To: []string{"nobody"}}}, many} {
		_, err := a.messages.Broadcast(t.Context(), connect.NewRequest(&foggarav1.BroadcastRequest{Messages: append([]*foggarav1.OutgoingMessage{good}, rest...)}))
		require.Error(t, err)
	}
	_, err := a.messages.Send(t.Context(), connect.NewRequest(&foggarav1.SendRequest{To: "a", Channel: "good"}))
	requireCode(t, connect.CodeInvalidArgument, err)
	_, err = a.channels.OpenChannel(t.Context(), connect.NewRequest(&foggarav1.OpenChannelRequest{}))
	requireCode(t, connect.CodeInvalidArgument, err)
	require.Empty(t, a.Broadcaster().Channels())
}

func TestAStreamGivesEventsInOrderWithMessages(t *testing.T) {
	all := newSidecars(t, "a", "b")
	a, b := all[0], all[1]
	stream := b.messages.ReceiveStream(t.Context())
	require.NoError(t, stream.Send(&foggarav1.ReceiveStreamRequest{Channel: "votes", Events: true}))
	_, err := stream.Receive()
	require.NoError(t, err)
	_, err = b.messages.Receive(t.Context(), connect.NewRequest(&foggarav1.ReceiveRequest{Channel: "votes"}))
	requireCode(t, connect.CodeFailedPrecondition, err)

	_, err = a.messages.Send(t.Context(), connect.NewRequest(&foggarav1.SendRequest{To: "b", Channel: "votes", Payload: []byte("aye"), Wait: true}))
	require.NoError(t, err)
	_, err = a.channels.Flush(t.Context(), connect.NewRequest(&foggarav1.FlushRequest{Channel: "votes", To: []string{"b"}}))
	require.NoError(t, err)
	status, body := a.post(t, "Bearer "+token, "PeeringsService/EndPeering", `{"validator": "b"}`)
	require.Equal(t, 200, status, body)

	require.NoError(t, stream.Send(&foggarav1.ReceiveStreamRequest{Credit: 4}))
	for _, want := range []string{"1 KIND_UP ", "1 KIND_UNSPECIFIED aye", "1 KIND_DOWN ", "2 KIND_UP "} {
		res, err := stream.Receive()
		require.NoError(t, err)
		m := res.Messages[0]
		require.Equal(t, want, fmt.Sprintf("%d %s %s", m.Peering, m.Event.GetKind(), m.Payload))
		require.Equal(t, "a", m.FromName)
	}
}
