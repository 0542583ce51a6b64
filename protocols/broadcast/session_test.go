package broadcast

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
)

func TestASessionThatIsNotReadHoldsUpNoOther(t *testing.T) {
	simulate(t, 3, smallQueues, func(t *testing.T, c *cluster) {
		to, slow, quick := c.mesh()[0], c.members[1], c.members[2]
		l, err := to.Listen(to.Lane(Bulk), to.Lane(Urgent))
		require.NoError(t, err)
		sessions := map[peerstore.Key]*Session{}
		for range 2 {
			s, err := l.Accept(t.Context())
			require.NoError(t, err)
			sessions[s.Validator()] = s
		}
		next := func(from *member) (Delivery, error) { return sessions[from.key].Receive(c.within(time.Second)) }
		require.Equal(t, 20, flood(t, slow, to, Bulk))
		for n := range 100 {
			require.NoError(t, quick.SendToValidator(t.Context(), to.key, numbered(Bulk, n, 99)))
			d, err := next(quick)
			require.NoError(t, err)
			require.Equal(t, n, numberOf(d.Received))
		}

		require.NoError(t, slow.SendToValidator(t.Context(), to.key, numbered(Urgent, -1, 4)))
		time.Sleep(time.Second)
		require.NoError(t, slow.Disconnect(to.key, "", 0))
		time.Sleep(time.Second)
		require.NoError(t, slow.SendToValidator(t.Context(), to.key, numbered(Urgent, 50, 4)))
		old := sessions[slow.key]
		require.True(t, isClosed(old.Done()))
		require.ErrorIs(t, old.Send(t.Context(), to.Lane(Urgent), nil), ErrUnreachable, "though the next peering is live")
		for n := range 11 {
			d, err := next(slow)
			require.NoError(t, err)
			require.Equal(t, n == 0, d.Lane == Urgent)
		}
		_, err = next(slow)
		require.ErrorIs(t, err, ErrPeeringEnded)
		_, err = l.Accept(c.within(time.Second))
		require.ErrorIs(t, err, context.DeadlineExceeded, "not before Close")

		old.Close()
		sessions[slow.key], err = l.Accept(t.Context())
		require.NoError(t, err)
		d, err := next(slow)
		require.NoError(t, err)
		require.Equal(t, 50, numberOf(d.Received))
		require.NoError(t, sessions[slow.key].SendWait(t.Context(), to.Lane(Urgent), number(51, 4)))
		require.Equal(t, 51, numberOf(c.receive(slow)))

		sessions[quick.key].Close()
		c.expect(quick, Down, time.Second)
	})
}
