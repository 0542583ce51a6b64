package peerstore

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/statement"
)

func warnings(s *Store) string { return strings.Join(s.View().Warnings(), "\n") }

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

func TestARefusedBindingLeavesTheClaim(t *testing.T) {
	v, me := newSigner(), newNode()
	s := me.open(t, "", setOf(v))
	require.NoError(t, s.SetBinding(me.binding(v, 5)))
	card, view := s.OwnCard(), s.View()
	forged := me.binding(v, 6)
	forged.Serial++

	require.ErrorIs(t, s.SetBinding(nil), ErrInvalidBinding)
	require.ErrorIs(t, s.SetBinding(forged), ErrBadSignature)
	require.ErrorIs(t, s.SetBinding(newNode().binding(v, 6)), ErrOtherPeer)
	require.ErrorIs(t, s.SetBinding(signed(v, Binding{Network: "main", Peer: me.id})), ErrOtherNetwork)
	require.ErrorIs(t, s.SetBinding(me.binding(v, 4)), ErrSuperseded)
	require.ErrorIs(t, s.SetBinding(revocation(v, 4)), ErrSuperseded)
	require.ErrorIs(t, s.ClaimPin(Key{}), ErrInvalidKey)
	require.ErrorIs(t, s.SetValidators(setOf(v, v)), ErrInvalidSet)
	require.NoError(t, s.SetBinding(me.binding(v, 5)))
	require.Equal(t, card, s.OwnCard())
	require.Same(t, view, s.View())

	require.NoError(t, s.Close())
	require.ErrorIs(t, s.SetBinding(me.binding(v, 6)), ErrClosed)
	require.Equal(t, v.Key(), s.View().Self().Key)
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

func TestABindingIsVerifiedOnce(t *testing.T) {
	v, p := must(GenerateKey("counted")), newNode()
	s, b := newNode().open(t, "", setOf(v)), p.binding(v, 2)
	card, old := p.card(1, b), p.card(0, p.binding(v, 1))
	before := verifications.Load()
	var wg sync.WaitGroup
	for range 50 {
		wg.Go(func() { _, _, _ = s.AddCard(card) })
	}
	wg.Wait()
	give(t, s, p.card(2, b, "/ip4/192.0.2.1/tcp/1"), old)
	require.EqualValues(t, 1, verifications.Load()-before)
}

func TestOnlyWhatTheSetNeedsIsFreeOfWaste(t *testing.T) {
	v, p, q := must(GenerateKey("counted")), newNode(), newNode()
	s := newNode().open(t, "", setOf(v))
	forged := q.binding(v, 1)
	forged.Serial = 9
	waste := func(data []byte) int {
		_, n, _ := held{s}.Add(data, "")
		return n
	}
	require.Zero(t, waste(p.card(2, p.binding(v, 1))))
	require.Equal(t, 1, waste(p.card(1, p.binding(v, 1))))
	require.Equal(t, 3, waste(q.card(1, q.binding(newSigner(), 1))))
	require.Equal(t, 102, waste(q.card(2, forged)))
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
		id, _, err := held{s}.Add(n.pinCard(1, key), from.id)
		require.NoError(t, err)
		var news []statement.Statement
		news, cursor = held{s}.Since(cursor, nil)
		require.Equal(t, c.news, len(news) == 1)
		all, _ := held{s}.Since(0, nil)
		require.Equal(t, id, all[0].ID)
	}
}

func TestInterestFollowsTheSetAndTheClaim(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b, me := newSigner(), newSigner(), newNode()
		s := me.open(t, "", setOf(a, b))
		require.True(t, held{s}.Interest().All)
		require.NoError(t, s.SetBinding(me.binding(a, 1)))
		require.NoError(t, s.SetValidators(setOf(a)))
		require.True(t, held{s}.Interest().Covers(hashKey(b.Key())))
		<-held{s}.Changed()
		require.Equal(t, statement.Interest{Keys: []statement.KeyHash{hashKey(a.Key())}}, held{s}.Interest())
	})
}

func TestACardHoldsTheBestAddressesAndChangesOnlyWithThem(t *testing.T) {
	v, me := newSigner(), newNode()
	s := me.open(t, "", setOf(v))
	require.NoError(t, s.SetBinding(me.binding(v, 1)))
	s.SetAddrs(addrs("/ip4/127.0.0.1/tcp/1", "/ip4/10.0.0.1/tcp/1/p2p/"+me.id.String()))
	card := s.OwnCard()
	s.SetAddrs(addrs("/ip4/10.0.0.1/tcp/1", "/ip4/127.0.0.1/tcp/1", "/ip4/10.0.0.1/tcp/1"))
	require.Equal(t, card, s.OwnCard())

	many := addrs("/ip4/127.0.0.1/tcp/1", "/dns4/node.example.org/tcp/1")
	for i := range 50 {
		many = append(many, addrs(fmt.Sprintf("/ip4/10.0.0.%d/tcp/1", i))...)
	}
	s.SetAddrs(many)
	kept := entryOf(t, s, v.Key()).Addrs
	require.Len(t, kept, MaxCardAddrs)
	require.Equal(t, many[1], kept[0])
	require.NotContains(t, kept, many[0])
}

func TestANodeSupersedesCardsThatItHasForgotten(t *testing.T) {
	v, me := newSigner(), newNode()
	future := uint64(time.Now().Add(1000 * time.Hour).UnixMicro())
	s, witness := me.open(t, "", setOf(v)), newNode().open(t, "", setOf(v))
	s.SetAddrs(addrs("/ip4/192.0.2.2/tcp/1"))
	require.NoError(t, s.SetBinding(me.binding(v, 1)))
	for _, sequence := range []uint64{future, future + 1e9} {
		forgotten := me.card(sequence, me.binding(v, 2), "/ip4/192.0.2.1/tcp/1")
		give(t, s, forgotten)
		give(t, witness, forgotten, s.OwnCard())
		require.Equal(t, addrs("/ip4/192.0.2.2/tcp/1"), entryOf(t, witness, v.Key()).Addrs)
	}
	require.EqualValues(t, 2, must(parseCard(s.OwnCard())).binding.Serial, "it takes up its renewed binding")

	// A card heard before any claim also counts.
	s = me.open(t, "", setOf(v))
	give(t, s, me.pinCard(future, v.Key()))
	require.NoError(t, s.ClaimPin(v.Key()))
	require.Greater(t, must(parseCard(s.OwnCard())).sequence, future)
}

func TestTwinsDoNotStartACardWar(t *testing.T) {
	for twins := 2; twins <= 5; twins++ {
		synctest.Test(t, func(t *testing.T) {
			v, me := newSigner(), newNode()
			var stores []*Store
			for i := range twins {
				s := me.open(t, "", setOf(v))
				s.SetAddrs(addrs(fmt.Sprintf("/ip4/192.0.2.%d/tcp/1", i)))
				require.NoError(t, s.SetBinding(me.binding(v, 1)))
				stores = append(stores, s)
				time.Sleep(time.Second)
			}
			// A witness passes the best card to all, every 20 s for an hour.
			witness, cards := newNode().open(t, "", setOf(v)), map[string]bool{}
			for range 180 {
				for _, s := range stores {
					cards[string(s.OwnCard())] = true
					give(t, witness, s.OwnCard())
				}
				statements, _ := held{witness}.Since(0, nil)
				for _, s := range stores {
					give(t, s, statements[0].Data)
				}
				time.Sleep(20 * time.Second)
				synctest.Wait()
			}
			require.Less(t, len(cards), 40*twins, "a war would make 180 each")
			for _, s := range stores {
				require.Contains(t, warnings(s), "duplicate")
			}
			if twins > 2 {
				return
			}
			require.Equal(t, addrs("/ip4/192.0.2.0/tcp/1"), entryOf(t, witness, v.Key()).Addrs, "the first keeps its card")

			// Once the first has stopped, the second's card stands and its warning ends.
			time.Sleep(2 * twinRetry)
			give(t, witness, stores[1].OwnCard())
			require.Equal(t, addrs("/ip4/192.0.2.1/tcp/1"), entryOf(t, witness, v.Key()).Addrs)
			require.Empty(t, warnings(stores[1]))
		})
	}
}

func BenchmarkStore(b *testing.B) {
	var set []Validator
	var cards [][]byte
	for range 1000 {
		v, n := newSigner(), newNode()
		set, cards = append(set, setOf(v)...), append(cards, n.card(1, n.binding(v, 1), "/ip4/192.0.2.1/udp/4747/quic-v1"))
	}
	s := newNode().open(b, "", set)
	give(b, s, cards...)
	b.Run("lookup", func(b *testing.B) {
		for b.Loop() {
			s.View().Lookup(set[500].Key)
		}
	})
	b.Run("held card", func(b *testing.B) {
		for b.Loop() {
			_, _, _ = s.AddCard(cards[0])
		}
	})
	b.Run("rebuild view of 1000", func(b *testing.B) {
		for b.Loop() {
			s.view.Store(nil)
			s.View()
		}
	})
}
