package peerstore

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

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

func TestDuplicatesDoNotAnswerEachOtherForEver(t *testing.T) {
	for duplicates := 2; duplicates <= 5; duplicates++ {
		synctest.Test(t, func(t *testing.T) {
			v, me := newSigner(), newNode()
			var stores []*Store
			for i := range duplicates {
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
				statements, _ := statementStore{witness}.Since(0, nil)
				for _, s := range stores {
					give(t, s, statements[0].Data)
				}
				time.Sleep(20 * time.Second)
				synctest.Wait()
			}
			require.Less(t, len(cards), 40*duplicates, "a war would make 180 each")
			for _, s := range stores {
				require.Contains(t, warnings(s), "duplicate")
			}
			if duplicates > 2 {
				return
			}
			require.Equal(t, addrs("/ip4/192.0.2.0/tcp/1"), entryOf(t, witness, v.Key()).Addrs, "the first keeps its card")

			// Once the first has stopped, the second's card stands and its warning ends.
			time.Sleep(2 * duplicateRetry)
			give(t, witness, stores[1].OwnCard())
			require.Equal(t, addrs("/ip4/192.0.2.1/tcp/1"), entryOf(t, witness, v.Key()).Addrs)
			require.Empty(t, warnings(stores[1]))
		})
	}
}
