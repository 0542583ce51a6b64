package broadcast

import (
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/streams"
)

func TestAPeerThatRefusesLanesIsRetriedSlowly(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		a, b := c.members[0], c.members[1]
		b.host.SetStreamHandler(laneProtocol, func(s network.Stream) { _ = s.ResetWithError(network.StreamResourceLimitExceeded) })
		c.introduce(a, b)
		time.Sleep(time.Minute)
		require.Less(t, len(c.unread(a)), 150, "each end tries about 30 times")

		b.host.SetStreamHandler(laneProtocol, streams.Hello(&b.gate, maxLaneHello, b.acceptLane))
		time.Sleep(healLimit)
		c.talk(a, b)
		_, _ = c.unread(a), c.unread(b)
		require.NoError(t, ownStreams(a)[0].Reset())
		c.expectBoth(a, b, Down, time.Second)
		c.expectBoth(a, b, Up, time.Second)
	})
}

func TestALaneThatDoesNotOpenIsNamedAsTheCause(t *testing.T) {
	for reason, handler := range map[string]network.StreamHandler{
		"lane: it went silent for 7s": func(network.Stream) {},
		"resource limit":              func(s network.Stream) { _ = s.ResetWithError(network.StreamResourceLimitExceeded) },
	} {
		simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
			c.members[1].host.SetStreamHandler(laneProtocol, handler)
			require.Contains(t, c.expect(c.mesh()[0], Down, downLimit).Reason, reason)
		})
	}
}
