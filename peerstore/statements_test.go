package peerstore

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/statement"
)

func TestOnlyWhatTheSetNeedsIsFreeOfWaste(t *testing.T) {
	v, p, q := must(GenerateKey("counted")), newNode(), newNode()
	s := newNode().open(t, "", setOf(v))
	forged := q.binding(v, 1)
	forged.Serial = 9
	waste := func(data []byte) int {
		_, n, _ := statementStore{s}.Add(data, "")
		return n
	}
	require.Zero(t, waste(p.card(2, p.binding(v, 1))))
	require.Equal(t, 1, waste(p.card(1, p.binding(v, 1))))
	require.Equal(t, 3, waste(q.card(1, q.binding(newSigner(), 1))))
	require.Equal(t, 102, waste(q.card(2, forged)))
}

func TestInterestFollowsTheSetAndTheClaim(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b, me := newSigner(), newSigner(), newNode()
		s := me.open(t, "", setOf(a, b))
		require.True(t, statementStore{s}.Interest().All)
		require.NoError(t, s.SetBinding(me.binding(a, 1)))
		require.NoError(t, s.SetValidators(setOf(a)))
		require.True(t, statementStore{s}.Interest().Covers(hashKey(b.Key())))
		<-statementStore{s}.Changed()
		require.Equal(t, statement.Interest{Keys: []statement.KeyHash{hashKey(a.Key())}}, statementStore{s}.Interest())
	})
}

func TestWhatAStoreOffersGivesAnotherTheSameEntries(t *testing.T) {
	for seed := range seeds() {
		set, statements := randomStatements(rand.New(rand.NewPCG(seed, 1)))
		from, to := newNode().open(t, "", set), newNode().open(t, "", set)
		var cursor uint64
		for _, data := range statements {
			_, _, err := statementStore{from}.Add(data, "")
			require.NoError(t, err)
			var news []statement.Statement
			news, cursor = statementStore{from}.Since(cursor, nil)
			for _, rec := range news {
				id, _, err := statementStore{to}.Add(rec.Data, "")
				require.NoError(t, err)
				require.Equal(t, rec.ID, id)
				require.Empty(t, statementStore{to}.Missing([]statement.ID{id}))
			}
			require.Equal(t, from.View().Entries(), to.View().Entries(), "seed %d", seed)
		}
	}
}

func FuzzStatement(f *testing.F) {
	signer, node := newSigner(), newNode()
	f.Add(node.card(1, node.binding(signer, 1), "/dns4/example.org/udp/1/quic-v1"))
	f.Add(node.pinCard(1, signer.Key()))
	f.Add(must(revocation(signer, 1).MarshalBinary()))
	f.Fuzz(func(t *testing.T, data []byte) {
		s := newNode().open(t, "", setOf(signer))
		_, waste, err := statementStore{s}.Add(data, "")
		statements, _ := statementStore{s}.Since(0, nil)
		if err != nil {
			require.Empty(t, statements)
			require.Positive(t, waste)
			return
		}
		// What one node keeps, the next accepts.
		require.Len(t, statements, 1)
		_, _, err = statementStore{newNode().open(t, "", nil)}.Add(statements[0].Data, "")
		require.NoError(t, err)
	})
}
