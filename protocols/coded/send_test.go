package coded

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
)

func TestValidatorsThatAreDownOrLackTheProtocolGetNoShare(t *testing.T) {
	simulate(t, 6, func(t *testing.T, c *cluster) {
		old, down := c.members[4], c.members[5]
		c.net.Isolate(down.ip)
		time.Sleep(15 * time.Second)
		c.members = c.members[:5]
		current := c.serve(Config{}, c.members[:4]...)
		for range 2 { // before any stream is open, and after
			payload, result := c.send(current[0], 300_000)
			require.Equal(t, Result{
				Attempted: 6, Delivered: 3, Failed: 1, Skipped: 2, Relays: 3,
				FailedValidators: []peerstore.Key{down.key}, SkippedValidators: []peerstore.Key{old.key},
			}, result)
			require.Less(t, c.expect(current[0], payload, current...), 500*time.Millisecond)
		}

		c.serve(Config{}, old)
		payload, result := c.send(current[0], 300_000)
		require.Empty(t, result.SkippedValidators)
		c.expect(current[0], payload, current...)
		time.Sleep(5 * time.Second)
		require.Equal(t, 3, old.Stats().InboxMessages, "it is told of the last 30 s")
	})
}

func TestARefusedBroadcastSendsNothing(t *testing.T) {
	simulate(t, 2, func(t *testing.T, c *cluster) {
		all := c.serve(Config{MaxPayload: 2000}, c.members...)
		_, err := all[0].Broadcast(t.Context(), random(2001))
		require.ErrorIs(t, err, ErrTooLarge)
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		_, err = all[0].Broadcast(cancelled, nil)
		require.ErrorIs(t, err, context.Canceled)
		require.NoError(t, all[0].store.SetValidators(c.set[1:]))
		_, err = all[0].Broadcast(t.Context(), nil)
		require.ErrorIs(t, err, ErrNoBinding)
		c.expectNothing(all...)
	})
}

func TestBroadcastNeverWaitsForASlowNetwork(t *testing.T) {
	simulate(t, 2, func(t *testing.T, c *cluster) {
		all, began := c.ready(), time.Now()
		c.net.Isolate(all[1].ip)
		payload, err := make([]byte, 8<<20), error(nil)
		for sent := 0; err == nil; sent++ {
			require.Less(t, sent, 10)
			_, err = all[0].Broadcast(t.Context(), payload)
		}
		require.ErrorIs(t, err, ErrQueueFull)
		require.Zero(t, time.Since(began))
	})
}
