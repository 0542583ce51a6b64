package broadcast

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
)

func TestAPeeringEndsWithItsBinding(t *testing.T) {
	simulate(t, 3, Config{}, func(t *testing.T, c *cluster) {
		a, revoked, expiring := c.mesh()[0], c.members[1], c.members[2]
		require.NoError(t, a.store.SetBinding(revoked.revocation(t)))
		require.ErrorIs(t, a.SendToValidator(t.Context(), revoked.key, Message{}), ErrUnverified, "at once")
		require.Contains(t, c.expect(a, Down, 0).Reason, "revoked")

		require.NoError(t, expiring.store.SetBinding(expiring.sign(t, expiring.host.ID(), time.Now().Add(time.Minute))))
		c.introduce(a, expiring)
		time.Sleep(time.Minute - time.Second)
		c.expectNoEvents(a)
		c.expect(a, Down, 2*time.Second)
		time.Sleep(time.Minute)
		c.expectNoEvents(a)
		require.Contains(t, a.statusOf(expiring).Reason, "expired")
		require.Contains(t, revoked.statusOf(a).Reason, "revoked")
	})
}

func TestAValidatorMovesToAnotherNode(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		a, old := c.mesh()[0], c.members[1]
		moved := c.invent()
		moved.signer, moved.key = old.signer, old.key
		c.introduce(c.start(moved), a)
		require.Equal(t, old.host.ID(), c.expect(a, Down, time.Second).Peer)
		require.Equal(t, moved.host.ID(), c.expect(a, Up, time.Second).Peer)
		time.Sleep(time.Minute) // the old node goes on showing its card
		c.expectNoEvents(a)
		c.talk(a, moved)
	})
}

func TestTheSetChangesWithoutLosingAMessage(t *testing.T) {
	simulate(t, 4, Config{}, func(t *testing.T, c *cluster) {
		leaving, staying := c.mesh()[0], c.members[1:4]
		joining := c.invent()
		c.set = append(c.set[1:4:4], peerstore.Validator{Key: joining.key})
		c.introduce(c.start(joining), staying...)

		ctx, stop := context.WithCancel(t.Context())
		var voters sync.WaitGroup
		sent := make([]int, len(staying))
		for i, m := range staying {
			voters.Go(func() {
				for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
					if _, err := m.BroadcastToValidators(t.Context(), numbered(Urgent, sent[i], 4), m.Targets()); err == nil {
						sent[i]++
					}
				}
			})
		}
		for _, m := range staying {
			time.Sleep(5 * time.Second)
			require.NoError(t, m.store.SetValidators(c.set))
			require.Equal(t, joining.key, c.expect(m, Up, maxPause+time.Second).Validator)
		}
		last := staying[2]
		require.True(t, last.statusOf(leaving).Leaving)
		require.NoError(t, last.SendToValidator(t.Context(), leaving.key, Message{}), "in its grace period")
		time.Sleep(peerstore.DefaultGrace + 2*maxPause)
		stop()
		voters.Wait()

		for _, m := range staying {
			require.Equal(t, leaving.key, c.expect(m, Down, 0).Validator)
			require.ErrorIs(t, m.SendToValidator(t.Context(), leaving.key, Message{}), ErrNotFound)
			require.Contains(t, leaving.statusOf(m).Reason, "outside the validator set")
			next := map[peerstore.Key]int{}
			for range 2 * sent[0] {
				got := c.receive(m)
				require.Equal(t, next[got.From], numberOf(got))
				next[got.From]++
			}
		}
		c.expectNoEvents(staying...)
		require.NoError(t, joining.WaitReachable(c.within(0), -1))
	})
}
