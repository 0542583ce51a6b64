package codedtest

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/coded"
)

func TestMockRecordsWhatWasSent(t *testing.T) {
	m, payload := NewMock(), []byte("block")
	_, err := m.Broadcast(t.Context(), payload)
	require.NoError(t, err)
	clear(payload)
	_, err = m.Broadcast(t.Context(), make([]byte, coded.DefaultMaxPayload+1))
	require.ErrorIs(t, err, coded.ErrTooLarge)
	m.SetResult(coded.Result{}, coded.ErrQueueFull)
	_, err = m.Broadcast(t.Context(), payload)
	require.ErrorIs(t, err, coded.ErrQueueFull)
	require.Equal(t, [][]byte{[]byte("block")}, m.Broadcasts())
}

func TestMockDeliversWhatIsExpected(t *testing.T) {
	early, _ := peerstore.NewKey("test", []byte{1})
	due, _ := peerstore.NewKey("test", []byte{2})
	m := NewMock()
	m.Expect([]peerstore.Key{due})
	m.Deliver(early, []byte("a"))
	m.Deliver(due, []byte("b"))
	m.Expect(nil)
	for _, want := range []coded.Received{{From: due, Payload: []byte("b")}, {From: early, Payload: []byte("a")}} {
		got, err := m.Receive(t.Context())
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}
