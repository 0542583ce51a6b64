package peerstore

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestSelfSaysWhyThisNodeDoesNotSpeak(t *testing.T) {
	v, me, other := newSigner(), newNode(), newNode()
	s := me.open(t, "", setOf(v))
	require.ErrorIs(t, s.View().Self().Err, ErrNoBinding)
	require.Empty(t, warnings(s), "a follower has nothing to be warned of")
	require.Nil(t, s.OwnCard())

	require.NoError(t, s.ClaimPin(v.Key()))
	require.ErrorIs(t, s.View().Self().Err, ErrNoBinding)
	require.Contains(t, warnings(s), "does not pin")

	require.NoError(t, s.SetBinding(me.binding(v, 1)))
	require.Equal(t, Self{Key: v.Key()}, s.View().Self())
	require.Equal(t, Verified, entryOf(t, s, v.Key()).State)
	require.Empty(t, warnings(s))

	give(t, s, other.card(1, other.binding(v, 2)))
	require.ErrorIs(t, s.View().Self().Err, ErrDisplaced)
	require.Contains(t, warnings(s), "displaced")
	require.Contains(t, warnings(s), other.id.String())

	require.NoError(t, s.SetBinding(revocation(v, 3)))
	require.ErrorIs(t, s.View().Self().Err, ErrRevoked)

	require.NoError(t, s.SetBinding(me.binding(v, s.NextSerial(v.Key()))))
	require.NoError(t, s.View().Self().Err)

	require.NoError(t, s.SetValidators([]Validator{{Key: v.Key(), Peer: other.id}}))
	require.ErrorIs(t, s.View().Self().Err, ErrDisplaced)

	outsider := me.open(t, "", nil)
	require.NoError(t, outsider.SetBinding(me.binding(v, 1)))
	require.NoError(t, outsider.View().Self().Err)
	require.Contains(t, warnings(outsider), "not in the validator set")
}

func TestTimeAloneSupersedesAView(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mine, theirs, leaves, me, p := newSigner(), newSigner(), newSigner(), newNode(), newNode()
		s, start := me.open(t, "", setOf(mine, theirs, leaves)), time.Now()
		const day = 24 * time.Hour
		require.NoError(t, s.SetBinding(signed(mine, Binding{Peer: me.id, Expiry: start.Add(8 * day)})))
		give(t, s, p.card(1, signed(theirs, Binding{Peer: p.id, Expiry: start.Add(9 * day)})))
		require.NoError(t, s.SetValidators(setOf(mine, theirs)))
		next := func(want time.Duration) {
			t.Helper()
			<-s.View().Changed()
			require.Equal(t, want, time.Since(start))
		}
		require.True(t, entryOf(t, s, leaves.Key()).Leaving)
		next(DefaultGrace)
		require.Len(t, s.View().Entries(), 2)
		require.Empty(t, warnings(s))
		next(day)
		require.Contains(t, warnings(s), "this node's binding expires at 2000-01-09")
		next(2 * day)
		require.Contains(t, warnings(s), theirs.Key().Short())
		next(8 * day)
		require.ErrorIs(t, s.View().Self().Err, ErrExpired)
		require.True(t, s.IsValidator(p.id))
		next(9 * day)
		require.Equal(t, Invalid, entryOf(t, s, theirs.Key()).State)
		require.False(t, s.IsValidator(p.id))
	})
}

func TestStrangersAndRepeatsSupersedeNoView(t *testing.T) {
	v, p, q := newSigner(), newNode(), newNode()
	s, card := newNode().open(t, "", setOf(v)), p.card(2, p.binding(v, 1))
	give(t, s, card)
	s.MarkVerified(v.Key(), p.id)
	view := s.View()
	give(t, s, card, p.card(1, p.binding(v, 1)), q.card(1, q.binding(newSigner(), 1)), q.pinCard(2, v.Key()))
	s.MarkVerified(v.Key(), p.id)
	require.False(t, isClosed(view.Changed()))

	give(t, s, p.card(3, p.binding(v, 1), "/ip4/192.0.2.1/tcp/1"))
	require.True(t, isClosed(view.Changed()))
	require.Empty(t, view.Entries()[0].Addrs, "a view never changes")
	require.Equal(t, Verified, entryOf(t, s, v.Key()).State)
}
