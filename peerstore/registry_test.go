package peerstore

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"
)

func TestAHelloVerifiesOnePeerAndNotItsSuccessor(t *testing.T) {
	v, p, q := newSigner(), newNode(), newNode()
	r := newTestRegistry(t, setOf(v))
	require.False(t, r.MarkVerified(v.Key(), p.id, epoch))
	give(t, r, p.card(1, p.binding(v, 1)))
	require.False(t, r.MarkVerified(v.Key(), q.id, epoch))
	require.True(t, r.MarkVerified(v.Key(), p.id, epoch))
	require.NoError(t, r.SetValidators(setOf(newSigner(), v), epoch))
	require.Equal(t, Verified, r.Entries(epoch)[1].State)
	give(t, r, q.card(1, q.binding(v, 2)))
	require.Equal(t, Unverified, r.Entries(epoch)[1].State)
}

func TestALeavingKeyStaysForOneGracePeriod(t *testing.T) {
	a, b, p := newSigner(), newSigner(), newNode()
	r := newTestRegistry(t, setOf(a, b))
	give(t, r, p.card(1, p.binding(a, 1)))
	require.NoError(t, r.SetValidators(setOf(b), epoch))
	require.NoError(t, r.SetValidators(nil, epoch.Add(10*time.Second)))

	entries := r.Entries(epoch.Add(DefaultGrace - 1))
	require.Len(t, entries, 2)
	require.True(t, entries[0].Leaving && entries[1].Leaving)
	require.Equal(t, p.id, entries[1].Peer)

	require.NoError(t, r.AddBinding(revocation(a, 2)))
	require.Equal(t, Invalid, r.Entries(epoch.Add(DefaultGrace - 1))[1].State, "a revocation has no grace")
	require.Len(t, r.Entries(epoch.Add(DefaultGrace)), 1, "a later change extends nothing")

	require.NoError(t, r.SetValidators(setOf(b), epoch.Add(DefaultGrace)))
	require.False(t, r.Entries(epoch.Add(time.Hour))[0].Leaving)
}

func TestRegistriesAgreeInAnyOrder(t *testing.T) {
	for seed := range seeds() {
		rng := rand.New(rand.NewPCG(seed, 0))
		set, statements := randomStatements(rng)
		var want []Entry
		for round := range 4 {
			// The set may come at any point, and any statement twice.
			r, at := newTestRegistry(t, nil), rng.IntN(len(statements))
			rng.Shuffle(len(statements), func(i, j int) { statements[i], statements[j] = statements[j], statements[i] })
			feed(t, r, statements[:at]...)
			require.NoError(t, r.SetValidators(set, epoch))
			feed(t, r, statements[at/2:]...)
			if round == 0 {
				want = r.Entries(epoch)
			}
			require.Equal(t, want, r.Entries(epoch), "seed %d", seed)
		}
	}
}

func TestInvariantsHoldUnderChurnAndEviction(t *testing.T) {
	for seed := range seeds() {
		rng := rand.New(rand.NewPCG(seed, 2))
		set, statements := randomStatements(rng)
		r, now, floor := newTestRegistry(t, set), epoch, map[Key]uint64{}
		r.outside.maxSlots = 2
		for range 40 {
			feed(t, r, statements[rng.IntN(len(statements))])
			if now = now.Add(5 * time.Second); rng.IntN(5) == 0 {
				require.NoError(t, r.SetValidators(set[rng.IntN(len(set)):], now))
			}
			peers, needed := map[peer.ID]bool{}, map[peer.ID]int{}
			for i, e := range r.Entries(now) {
				require.False(t, e.Peer != "" && peers[e.Peer], "seed %d: one peer, one key", seed)
				peers[e.Peer] = true
				needed[r.members[i].Peer]++
				if b := r.bindings[e.Key]; b != nil {
					needed[b.Peer]++
				}
			}
			delete(needed, "")
			require.Equal(t, needed, r.needed, "seed %d", seed)
			for _, v := range set {
				require.GreaterOrEqual(t, r.HighestSerial(v.Key), floor[v.Key], "seed %d", seed)
				floor[v.Key] = r.HighestSerial(v.Key)
			}
			for id := range r.cards {
				require.Equal(t, needed[id] == 0, r.outside.sizes.Contains(slot{peer: id}), "seed %d", seed)
			}
			require.LessOrEqual(t, r.outside.sizes.Len(), 2)
			require.Len(t, r.held, len(r.cards)+len(r.bindings))
		}
	}
}
