package cometbft

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
)

// One origin floods proposals for any round. The others each propose once, a round early.
func TestScheduleGivesEachRoundItsProposersBlock(t *testing.T) {
	var keys []peerstore.Key
	for i := range 4 {
		key, err := peerstore.NewKey("test", []byte{byte(i)})
		require.NoError(t, err)
		keys = append(keys, key)
	}
	flooder, honest := keys[0], keys[1:]
	for seed := range uint64(50) {
		random, s, now := rand.New(rand.NewPCG(seed, 0)), new(schedule), round{height: 1}
		add := func(r round, origin peerstore.Key) {
			p := testProposal(r.height, r.round, []byte("block"))
			p.origin = origin
			s.add(p)
			require.LessOrEqual(t, len(s.early), maxEarly)
		}
		flood := func() {
			for range random.IntN(6) {
				add(round{now.height + random.Int64N(4) - 1, random.Int32N(3)}, flooder)
			}
		}
		for step := range 40 {
			next, proposer := round{height: now.height + 1}, honest[step%len(honest)]
			if random.IntN(3) == 0 {
				next = round{now.height, now.round + 1}
			}
			flood()
			add(next, proposer)
			flood()
			_, ok := s.due()
			require.False(t, ok, "seed %d: it is early", seed)

			now = next
			s.enter(now, proposer)
			p, ok := s.due()
			require.True(t, ok, "seed %d", seed)
			require.Equal(t, proposer, p.origin)
			require.Equal(t, now, p.round())
		}
	}
}

func TestPartsOfOldBlocksAreNotKeptBack(t *testing.T) {
	s, p, until := new(schedule), testProposal(5, 0, []byte("block")), time.Unix(100, 0)
	s.keepBack(p, until)
	s.enter(round{height: 6}, peerstore.Key{})
	require.Equal(t, until, s.partsAfter(p.parts.Header()))
	s.enter(round{height: 7}, peerstore.Key{})
	require.Zero(t, s.partsAfter(p.parts.Header()))
}
