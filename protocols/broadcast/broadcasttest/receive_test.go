package broadcasttest

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
)

func TestTheMockReceivesAndRaisesEvents(t *testing.T) {
	signer, err := peerstore.GenerateKey(peerstore.Ed25519)
	require.NoError(t, err)
	m, key := NewMock(), signer.Key()
	var engine broadcast.Receiver = m
	require.NoError(t, m.Deliver(key, broadcast.Message{Lane: broadcast.Bulk, Payload: []byte("block")}))
	events := engine.Watch()
	m.Down(key, "cut")
	require.ErrorIs(t, m.SendToValidator(t.Context(), key, broadcast.Message{}), broadcast.ErrUnreachable)
	require.False(t, m.IsValidatorReachable(key))
	require.NoError(t, m.Deliver(key, broadcast.Message{Payload: []byte("vote")}))
	require.ErrorIs(t, m.Deliver(key, broadcast.Message{Lane: 2}), broadcast.ErrUnknownLane)
	require.True(t, m.IsValidatorReachable(key))

	for _, want := range []broadcast.Received{{From: key, Payload: []byte("vote"), Peering: 2}, {From: key, Lane: broadcast.Bulk, Payload: []byte("block"), Peering: 1}} {
		got, err := engine.Receive(t.Context())
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	go m.Close()
	_, err = engine.Receive(t.Context())
	require.ErrorIs(t, err, broadcast.ErrClosed)
	var seen []string
	for event, err := events.Next(t.Context()); err == nil; event, err = events.Next(t.Context()) {
		seen = append(seen, fmt.Sprint(event.Kind, event.Peering, event.Reason))
	}
	require.Equal(t, []string{"up 1", "down 1cut", "up 2"}, seen)
}
