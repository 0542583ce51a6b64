package coded

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAValidatorWithNoLinkToTheOriginGetsTheMessage(t *testing.T) {
	simulate(t, 5, func(t *testing.T, c *cluster) {
		all := c.ready()
		c.net.Partition([]netip.Addr{all[0].ip}, []netip.Addr{all[4].ip})
		for _, size := range []int{300_000, 100} { // before the peering has ended, and after
			payload, _ := c.send(all[0], size)
			require.Less(t, c.expect(all[0], payload, all...), time.Second)
			time.Sleep(15 * time.Second)
		}
	})
}

func TestAMessageOutlivesItsOrigin(t *testing.T) {
	simulate(t, 5, func(t *testing.T, c *cluster) {
		all := c.ready()
		c.net.Isolate(all[4].ip)
		time.Sleep(10 * time.Second)
		payload, _ := c.send(all[0], 300_000)
		c.expect(all[0], payload, all[:4]...)
		c.net.Isolate(all[0].ip)
		time.Sleep(10 * time.Second)
		c.net.Rejoin(all[4].ip)
		c.expect(all[0], payload, all[4])
		require.EqualValues(t, 1, all[4].Stats().Repaired)
	})
}

func TestARestartedOriginIsHeardAndNothingComesTwice(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		all := c.ready()
		for _, pause := range []time.Duration{time.Second, time.Minute, 0} {
			payload, _ := c.send(all[0], 1000)
			c.expect(all[0], payload, all...)
			time.Sleep(pause)
			c.net.Crash(all[0].ip)
			require.NoError(t, all[0].host.Close())
			require.NoError(t, all[0].Close())
			c.start(all[0])
			c.mesh()
			c.serve(Config{}, all[0])
		}
		c.expectNothing(all...)
	})
}
