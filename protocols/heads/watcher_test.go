package heads

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestWatcherGetsTheStateThenChanges(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		nodes := c.line(3, nodeConfig{})
		announceAll := func(head string) {
			for _, n := range nodes {
				n.announce(head)
			}
			time.Sleep(time.Second)
		}
		announceAll("first")
		w := nodes[0].Watch()
		require.ElementsMatch(t, nodes[0].Latest(), drain(t, w))

		// Every origin changes between any two reads, and still each gets its turn.
		turns := map[string]int{}
		for i := range 6 {
			announceAll(fmt.Sprint(i))
			a, err := w.Next(t.Context())
			require.NoError(t, err)
			require.Equal(t, headList(fmt.Sprint(i)), a.Heads)
			turns[a.Origin.String()]++
			a.Heads[0][0] = '!'
			require.True(t, nodes[0].knows(a.Origin, fmt.Sprint(i)), "the caller has its own copy")
		}
		for _, n := range nodes {
			require.Equal(t, 2, turns[n.id().String()])
		}
		require.Len(t, drain(t, w), 2, "the last one read is not repeated")
	})
}
