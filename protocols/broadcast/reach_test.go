package broadcast

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAQuorumIsMoreThanTwoThirdsOfTheWeight(t *testing.T) {
	simulate(t, 4, Config{}, func(t *testing.T, c *cluster) {
		a := c.members[0]
		for i, weight := range []uint64{10, 50, 0, 29} {
			c.set[i].Weight = weight
		}
		require.NoError(t, a.store.SetValidators(c.set))
		require.Equal(t, Weight{10, 90}, a.Weight())
		c.introduce(a, c.members[1])
		require.ErrorIs(t, a.WaitQuorum(c.within(time.Minute)), context.DeadlineExceeded)
		require.Equal(t, Weight{60, 90}, a.Weight())
		c.introduce(a, c.members[2])
		require.NoError(t, a.WaitQuorum(c.within(time.Second)))

		require.ErrorIs(t, a.WaitReachable(c.within(time.Minute), len(a.Targets())), context.DeadlineExceeded)
		c.introduce(a, c.members[3])
		require.NoError(t, a.WaitReachable(c.within(time.Second), len(a.Targets())))
		require.Equal(t, 1.0, a.Weight().Share())
	})
}
