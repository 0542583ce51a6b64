package coded

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/internal/tamper"
	"github.com/foggara/foggara/protocols/coded/internal/pb"
)

func TestRelaysThatSendGarbageOrNothingCostOnlyTime(t *testing.T) {
	simulate(t, 7, func(t *testing.T, c *cluster) {
		all := c.ready()
		honest := all[:3]
		for i, m := range all[3:] {
			m.tamperer.Set(tamper.Fault{Corrupt: i < 2, Drop: i >= 2})
		}
		payload, _ := c.send(honest[0], 200_000)
		c.expect(honest[0], payload, all...)
		c.expectNothing(all...)
		require.NotZero(t, honest[1].Stats().Drops.Invalid)
		require.EqualValues(t, 1, honest[1].Stats().Repaired)
	})
}

func TestOnlyValidatorsOfTheSetAreServed(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		all := c.ready()
		conn := all[2].peerings.Conn(all[0].key)
		require.NoError(t, all[0].store.SetValidators(c.set[:2]))
		payload, _ := c.send(all[2], 1000)
		c.expect(all[2], payload, all[1])
		c.expectNothing(all[0])
		require.NotZero(t, all[0].Stats().Drops.UnknownOrigin)
		require.Error(t, streams.Call(t.Context(), conn, protocolID, time.Second, &pb.Hello{Kind: pb.Hello_KIND_PIECES}, func(s *streams.Stream) error {
			_, err := s.Read(make([]byte, 1))
			return err
		}))
		all[0].mu.Lock()
		defer all[0].mu.Unlock()
		require.Len(t, all[0].served, 2)
	})
}
