package coded

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAFullInboxLosesTheFloodersOldestAndSaysSo(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		all := c.warm(c.serve(Config{InboxBytes: 35_000}, c.members...)...)
		quiet, flooder, receiver := all[0], all[1], all[2]
		first, _ := c.send(quiet, 10_000)
		var flood [][]byte
		for range 5 {
			time.Sleep(time.Second)
			payload, _ := c.send(flooder, 10_000)
			flood = append(flood, payload)
		}
		time.Sleep(time.Second)
		require.EqualValues(t, 3, receiver.Stats().Drops.InboxFull)
		require.Equal(t, []string{inboxWarning}, receiver.Warnings())
		for _, want := range []Received{{quiet.key, first, 3}, {flooder.key, flood[3], 0}, {flooder.key, flood[4], 0}} {
			got, err := receiver.Receive(c.within(time.Second))
			require.NoError(t, err)
			require.Equal(t, want, got)
		}
		time.Sleep(warningTime)
		require.Empty(t, receiver.Warnings())
	})
}

func TestReceiveTakesFromOriginsInTurn(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		all := c.ready()
		var payloads [][]byte
		for _, origin := range []int{0, 0, 1} {
			payload, _ := c.send(all[origin], 100)
			payloads = append(payloads, payload)
			time.Sleep(time.Second)
		}
		c.expect(all[0], payloads[0], all[2])
		c.expect(all[1], payloads[2], all[2])
		c.expect(all[0], payloads[1], all[2])
	})
}
