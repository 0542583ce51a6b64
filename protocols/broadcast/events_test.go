package broadcast

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/protocols/broadcast/internal/feed"
)

func TestAWatcherThatFallsBehindIsTold(t *testing.T) {
	simulate(t, 2, Config{}, func(t *testing.T, c *cluster) {
		a := c.mesh()[0]
		late := a.Watch()
		a.mu.Lock()
		for range feed.MaxEvents {
			a.publish(Event{Kind: Down})
		}
		a.mu.Unlock()
		first, err := late.Next(t.Context())
		require.NoError(t, err)
		require.Equal(t, Event{Kind: Up, Validator: c.members[1].key, Peer: c.members[1].host.ID(), Peering: 1}, first)
		read := 1
		for _, err = late.Next(t.Context()); err == nil; _, err = late.Next(t.Context()) {
			read++
		}
		require.ErrorIs(t, err, ErrLagged)
		require.Equal(t, feed.MaxEvents, read)
	})
}
