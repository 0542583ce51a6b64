package broadcasttest_test

import (
	"context"
	"fmt"
	"log"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/protocols/broadcast/broadcasttest"
)

func newKeys(n int) (keys []peerstore.Key) {
	for range n {
		signer, err := peerstore.GenerateKey(peerstore.Ed25519)
		if err != nil {
			log.Fatal(err)
		}
		keys = append(keys, signer.Key())
	}
	return keys
}

func ExampleMock() {
	validators := newKeys(4)
	mock := broadcasttest.NewMock()
	mock.SetReachable(validators[:2])
	mock.SetFailOn(validators[1:3])

	result, err := mock.BroadcastToValidators(context.Background(), broadcast.Message{Payload: []byte("vote")}, validators)
	fmt.Println(result.Attempted, result.Delivered, result.Failed, result.Skipped, err)
	fmt.Printf("%s\n", mock.Broadcasts()[0].Message.Payload)
	// Output:
	// 4 1 1 2 <nil>
	// vote
}

func TestMockRecordsEveryCall(t *testing.T) {
	keys, mock := newKeys(3), broadcasttest.NewMock()
	require.Equal(t, 3, mock.ReachableValidatorCount(append(keys, keys...)))
	mock.SetReachable([]peerstore.Key{})
	require.False(t, mock.IsValidatorReachable(keys[0]))
	require.ErrorIs(t, mock.SendToValidator(t.Context(), keys[0], broadcast.Message{}), broadcast.ErrNotFound)
	mock.SetReachable(nil)
	mock.SetFailOn(keys[:1])
	payload := []byte("a")
	require.ErrorIs(t, mock.SendToValidator(t.Context(), keys[0], broadcast.Message{Payload: payload}), broadcast.ErrQueueFull)
	payload[0] = 'b'
	require.Equal(t, "a", string(mock.Sends()[1].Message.Payload))
	_, err := mock.BroadcastToValidators(t.Context(), broadcast.Message{Lane: 9}, keys)
	require.ErrorIs(t, err, broadcast.ErrUnknownLane)

	var callers sync.WaitGroup
	for range 10 {
		callers.Go(func() { _, _ = mock.BroadcastToValidators(t.Context(), broadcast.Message{}, keys) })
	}
	callers.Wait()
	require.Equal(t, []int{11, 2}, []int{mock.BroadcastCount(), mock.SendCount()})
	require.Equal(t, broadcast.Result{Attempted: 3, Delivered: 2, Failed: 1, FailedValidators: keys[:1]}, mock.Broadcasts()[10].Result)
}
