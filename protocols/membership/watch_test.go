package membership

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
)

func TestAWatcherSeesMembersComeAndGo(t *testing.T) {
	a, b := start(t, hosttest.New(t), options{}), start(t, hosttest.New(t), options{})
	id := b.host.ID()
	a.connect(b)
	events := a.Watch(t.Context())
	require.Equal(t, Event{id, true}, <-events)

	// It leaves and comes back while nobody reads.
	require.NoError(t, a.host.Network().ClosePeer(id))
	hosttest.Eventually(t, 10*time.Second, "it leaves", func() bool { return !a.IsMember(id) })
	a.connect(b)
	require.Equal(t, Event{id, false}, <-events)
	require.Equal(t, Event{id, true}, <-events)

	require.NoError(t, a.Close())
	for range events {
	}
	_, open := <-a.Watch(t.Context())
	require.False(t, open)
}
