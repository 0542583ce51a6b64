package peerstore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/statement"
)

func TestStrangersFillOnlyTheCacheAndEvictNoSerial(t *testing.T) {
	stays, left, p, q, old := newSigner(), newSigner(), newNode(), newNode(), newNode()
	for name, bound := range map[string]func(*outsideCache){
		"count": func(c *outsideCache) { c.maxSlots = 10 },
		"bytes": func(c *outsideCache) { c.maxSize = 2000 },
	} {
		r := newTestRegistry(t, setOf(stays, left))
		bound(&r.outside)
		give(t, r, p.card(1, p.binding(stays, 1)), q.card(1, q.binding(left, 7)))
		require.NoError(t, r.SetValidators(setOf(stays), epoch))
		later := epoch.Add(time.Hour)
		require.True(t, r.Advance(later))
		for range 30 {
			n := newNode()
			give(t, r, n.card(1, n.binding(newSigner(), 1)), newNode().pinCard(1, stays.Key()))
		}
		require.LessOrEqual(t, len(r.held), 13, name)
		require.NotContains(t, r.cards, q.id, name)

		give(t, r, old.card(1, old.binding(left, 6)))
		require.NoError(t, r.SetValidators(setOf(stays, left), later))
		require.Equal(t, p.id, r.Entries(later)[0].Peer, name)
		require.Empty(t, r.Entries(later)[1].Peer, name)
		require.EqualValues(t, 7, r.HighestSerial(left.Key()), name)
	}
}

func TestACachedCardCountsOnceItsKeyEntersTheSet(t *testing.T) {
	v, p := newSigner(), newNode()
	r := newTestRegistry(t, nil)
	r.outside.maxSlots = 1 // the binding is evicted, and the card around it kept
	give(t, r, p.card(1, p.binding(v, 3)))
	require.NoError(t, r.SetValidators(setOf(v), epoch))
	require.Equal(t, p.id, r.Entries(epoch)[0].Peer)
}

func TestAFullCachePassesOnOnlyFirstHandCards(t *testing.T) {
	s, key := newNode().open(t, "", nil), newSigner().Key()
	s.reg.outside.maxSlots = 1
	var cursor uint64
	for _, c := range []struct{ firstHand, news bool }{{false, true}, {false, false}, {true, true}} {
		n, from := newNode(), newNode()
		if c.firstHand {
			from = n
		}
		id, _, err := statementStore{s}.Add(n.pinCard(1, key), from.id)
		require.NoError(t, err)
		var news []statement.Statement
		news, cursor = statementStore{s}.Since(cursor, nil)
		require.Equal(t, c.news, len(news) == 1)
		all, _ := statementStore{s}.Since(0, nil)
		require.Equal(t, id, all[0].ID)
	}
}
