package direct

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
)

func TestADialSaysWhyItFailed(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		ctx := t.Context()
		absent, err := peerstore.GenerateKey(peerstore.Ed25519)
		require.NoError(t, err)
		fails := func(want error, key peerstore.Key, name string, opts ...Option) {
			t.Helper()
			conn, err := c.a.Dial(ctx, key, name, opts...)
			require.ErrorIs(t, err, want)
			require.True(t, conn == nil)
		}
		fails(ErrNotFound, absent.Key(), "x")
		require.NoError(t, c.a.store.SetValidators(append(c.set, peerstore.Validator{Key: absent.Key()})))
		fails(ErrUnreachable, absent.Key(), "x")
		fails(ErrSelf, c.a.key, "x")
		fails(ErrInvalid, c.b.key, "")
		fails(ErrInvalid, c.b.key, "\x1b[2J")
		fails(ErrInvalid, c.b.key, "x", WithWeight(0))
		fails(ErrInvalid, c.b.key, "x", WithLane(broadcast.Lane(9)))

		// A host without the protocol, as an older release is.
		old := c.newHost()
		hosttest.Connect(t, c.a.host, old)
		_, err = c.a.DialPeer(ctx, old.ID(), "x")
		require.ErrorContains(t, err, "older release")
		require.NoError(t, c.a.Close())
		fails(ErrClosed, c.b.key, "x")
	})
}
