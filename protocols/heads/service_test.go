package heads

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

func TestJoinIsIdempotentAndBounded(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		n := c.add(nodeConfig{ServiceConfig: ServiceConfig{MaxTopics: 2}})
		for _, name := range []string{"", "a\nb", "\xff", strings.Repeat("x", MaxNameSize+1)} {
			_, err := n.service.Join(name)
			require.ErrorIs(t, err, ErrInvalidName)
		}
		other, err := n.service.Join("a topic/ü")
		require.NoError(t, err)
		_, err = n.service.Join("third")
		require.ErrorIs(t, err, ErrTooManyTopics)

		refusal := errors.New("not today")
		again, err := n.service.Join(testTopic, WithValidator(func(Announcement) error { return refusal }))
		require.NoError(t, err)
		require.Same(t, n.Topic, again)
		require.Equal(t, []*Topic{other, again}, n.service.Topics())
		require.ErrorIs(t, n.Announce(), ErrRejected)
		require.ErrorIs(t, n.Announce(), refusal)
		require.ErrorIs(t, other.Announce(make([]byte, MaxHeadSize+1)), ErrTooLarge)
		require.Empty(t, n.Latest())
	})
}

func TestCloseEndsWaitingCalls(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		n := c.add(nodeConfig{})
		errs := make(chan error)
		first := n.Watch()
		for _, w := range []*Watcher{first, n.Watch()} {
			go func() {
				_, err := w.Next(t.Context())
				errs <- err
			}()
		}
		synctest.Wait()
		first.Close()
		require.ErrorIs(t, <-errs, ErrClosed)
		require.NoError(t, n.service.Close())
		require.ErrorIs(t, <-errs, ErrClosed)
		_, err := n.service.Join(testTopic)
		require.ErrorIs(t, err, ErrClosed)

		n.join().announce("a new service can use the same pubsub")
	})
}
