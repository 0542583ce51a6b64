package control_test

import (
	"fmt"
	"io"
	"math"
	"testing"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
)

type receiveStream = connect.BidiStreamForClient[foggarav1.ReceiveStreamRequest, foggarav1.ReceiveResponse]

// receiveStream returns a stream that holds both lanes.
func (s *sidecar) receiveStream(t testing.TB, credit uint64) *receiveStream {
	stream := s.messages.ReceiveStream(t.Context())
	require.NoError(t, stream.Send(&foggarav1.ReceiveStreamRequest{Credit: credit}))
	first, err := stream.Receive()
	require.NoError(t, err)
	require.Empty(t, first.Messages)
	return stream
}

// take reads at least n messages, or to the end of the stream.
func take(t *testing.T, stream *receiveStream, n int) (payloads []string) {
	for len(payloads) < n {
		res, err := stream.Receive()
		if err != nil {
			require.ErrorIs(t, err, io.EOF)
			break
		}
		for _, m := range res.Messages {
			payloads = append(payloads, string(m.Payload))
		}
	}
	return payloads
}

func numberedMessages(n int) (req *foggarav1.BroadcastRequest, payloads []string) {
	req = &foggarav1.BroadcastRequest{}
	for i := range n {
		payloads = append(payloads, fmt.Sprint(i))
		req.Messages = append(req.Messages, &foggarav1.OutgoingMessage{Payload: []byte(payloads[i])})
	}
	return req, payloads
}

func TestARefusedSendSaysWhy(t *testing.T) {
	a := newSidecars(t, "a")[0]
	key := func() peerstore.Key {
		signer, err := peerstore.GenerateKey(peerstore.Ed25519)
		require.NoError(t, err)
		return signer.Key()
	}
	absent := newSidecars(t, "absent")[0].ID()
	require.NoError(t, a.SetValidators(append(a.Identity().Validators(),
		peerstore.Validator{Key: key(), Name: "unbound"}, peerstore.Validator{Key: key(), Name: "pinned", Peer: absent})))

	for to, want := range map[string]struct {
		code connect.Code
		text string
	}{
		key().String(): {connect.CodeNotFound, "is not in the validator set"},
		"unbound":      {connect.CodeNotFound, "is unknown: no binding known"},
		"pinned":       {connect.CodeFailedPrecondition, "is unverified: no address is known"},
	} {
		_, err := a.messages.Send(t.Context(), connect.NewRequest(&foggarav1.SendRequest{To: to}))
		requireCode(t, want.code, err)
		require.ErrorContains(t, err, want.text)
	}
}

func TestABadMessageRefusesItsWholeRequest(t *testing.T) {
	all := newSidecars(t, "a", "b")
	a, b := all[0], all[1]
	for _, bad := range []*foggarav1.OutgoingMessage{
		{To: []string{"b", "nobody"}}, {Lane: 2}, {Payload: make([]byte, broadcast.MaxMessageSize+1)},
	} {
		_, err := a.messages.Broadcast(t.Context(), connect.NewRequest(&foggarav1.BroadcastRequest{
			Messages: []*foggarav1.OutgoingMessage{{Payload: []byte("early")}, bad},
		}))
		require.Error(t, err)
	}
	_, err := a.messages.Send(t.Context(), connect.NewRequest(&foggarav1.SendRequest{To: "b", Payload: []byte("good")}))
	require.NoError(t, err)

	res, err := b.messages.Receive(t.Context(), connect.NewRequest(&foggarav1.ReceiveRequest{Limit: 10}))
	require.NoError(t, err)
	require.Len(t, res.Msg.Messages, 1)
	m := res.Msg.Messages[0]
	require.Equal(t, []string{a.key, "a", "good"}, []string{m.From, m.FromName, string(m.Payload)})

	res, err = b.messages.Receive(t.Context(), connect.NewRequest(&foggarav1.ReceiveRequest{Wait: durationpb.New(0)}))
	require.NoError(t, err)
	require.Empty(t, res.Msg.Messages)
}

func TestPeeringEvents(t *testing.T) {
	all := newSidecars(t, "a", "b")
	a, b := all[0], all[1]
	events, err := a.messages.WatchPeerings(t.Context(), connect.NewRequest(&foggarav1.WatchPeeringsRequest{}))
	require.NoError(t, err)
	require.True(t, events.Receive())
	up := events.Msg()
	require.Equal(t, foggarav1.PeeringEvent_KIND_UP, up.Kind)
	require.Equal(t, []string{b.key, b.ID().String()}, []string{up.Validator, up.PeerId})

	require.NoError(t, b.Close())
	require.True(t, events.Receive())
	down := events.Msg()
	require.Equal(t, foggarav1.PeeringEvent_KIND_DOWN, down.Kind)
	require.Equal(t, up.Peering, down.Peering)
	require.NotEmpty(t, down.Reason)

	_, err = a.messages.Send(t.Context(), connect.NewRequest(&foggarav1.SendRequest{To: b.key}))
	requireCode(t, connect.CodeUnavailable, err)
}

// BenchmarkStreams sends 256-byte messages from one sidecar's client to
// another's, a batch at a time. With a batch of 1 it shows the latency.
func BenchmarkStreams(b *testing.B) {
	for _, batch := range []int{1, 1000} {
		b.Run(fmt.Sprint("batch=", batch), func(b *testing.B) {
			all := newSidecars(b, "a", "b")
			req := &foggarav1.BroadcastRequest{}
			for range batch {
				req.Messages = append(req.Messages, &foggarav1.OutgoingMessage{Payload: make([]byte, 256)})
			}
			sending, receiving := all[0].messages.BroadcastStream(b.Context()), all[1].receiveStream(b, math.MaxUint64)
			for b.Loop() {
				require.NoError(b, sending.Send(req))
				sent, err := sending.Receive()
				require.NoError(b, err)
				require.EqualValues(b, batch, sent.Delivered)
				for n := 0; n < batch; {
					res, err := receiving.Receive()
					require.NoError(b, err)
					n += len(res.Messages)
				}
			}
			b.ReportMetric(float64(b.N*batch)/b.Elapsed().Seconds(), "msgs/s")
		})
	}
}
