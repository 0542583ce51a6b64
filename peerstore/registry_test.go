package peerstore

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/statement"
)

func TestWhoSpeaksForAKey(t *testing.T) {
	v, p, q := newSigner(), newNode(), newNode()
	lone := func(b *Binding) []byte { return must(b.MarshalBinary()) }
	expiring := func(serial uint64, at time.Time) *Binding {
		return signed(v, Binding{Peer: q.id, Serial: serial, Expiry: at})
	}
	onP, onQ := p.card(1, p.binding(v, 5)), q.card(1, q.binding(v, 5))
	lower := p.id
	if a, b := sha256.Sum256(p.binding(v, 5).SignedBytes()), sha256.Sum256(q.binding(v, 5).SignedBytes()); bytes.Compare(b[:], a[:]) < 0 {
		lower = q.id
	}

	for name, c := range map[string]struct {
		pin        peer.ID
		statements [][]byte
		peer       peer.ID
		state      State
		reason     string
	}{
		"nothing":                      {state: Unknown, reason: "no binding"},
		"a card":                       {statements: [][]byte{onP}, peer: p.id, state: Unverified, reason: "hello"},
		"the higher serial":            {statements: [][]byte{p.card(9, p.binding(v, 4)), onQ}, peer: q.id, state: Unverified},
		"of equals the lower hash":     {statements: [][]byte{onP, onQ}, peer: lower, state: Unverified},
		"of equals the revocation":     {statements: [][]byte{onP, onQ, lone(revocation(v, 5))}, state: Invalid, reason: "revoked"},
		"a binding after a revocation": {statements: [][]byte{onP, lone(revocation(v, 4))}, peer: p.id, state: Unverified},
		"expiry brings nothing back":   {statements: [][]byte{onP, q.card(1, expiring(6, epoch))}, peer: q.id, state: Invalid, reason: "expired at 2030"},
		"just before expiry":           {statements: [][]byte{q.card(1, expiring(6, epoch.Add(time.Millisecond)))}, peer: q.id, state: Unverified},
		"a binding without consent":    {statements: [][]byte{onP, lone(q.binding(v, 6))}, state: Invalid, reason: "no card of that peer"},
		"consent withdrawn":            {statements: [][]byte{onP, p.pinCard(2, newSigner().Key())}, state: Invalid, reason: "no card of that peer"},
		"a claim without a pin":        {statements: [][]byte{p.pinCard(1, v.Key())}, state: Unknown},
		"a pin without a claim":        {pin: p.id, statements: [][]byte{onQ}, peer: p.id, state: Unverified, reason: "not claimed"},
		"a pin over a binding":         {pin: p.id, statements: [][]byte{p.pinCard(1, v.Key()), onQ}, peer: p.id, state: Unverified, reason: "hello"},
		"a pin over a revocation":      {pin: p.id, statements: [][]byte{onP, lone(revocation(v, 9))}, peer: p.id, state: Unverified, reason: "hello"},
	} {
		for range 2 {
			r := newTestRegistry(t, []Validator{{Key: v.Key(), Peer: c.pin}})
			slices.Reverse(c.statements)
			feed(t, r, c.statements...)
			e := r.Entries(epoch)[0]
			require.Equal(t, c.peer, e.Peer, name)
			require.Equal(t, c.state, e.State, name)
			require.Contains(t, e.Reason, c.reason, name)
		}
	}
}

func feed(t *testing.T, r *Registry, statements ...[]byte) {
	t.Helper()
	for _, data := range statements {
		if b := new(Binding); b.UnmarshalBinary(data) == nil {
			require.NoError(t, r.AddBinding(b))
		} else {
			give(t, r, data)
		}
	}
}

func TestAValidatorCannotTakeOrKnockOutAnothersPeer(t *testing.T) {
	victim, rival, p := newSigner(), newSigner(), newNode()
	for name, set := range map[string][]Validator{
		"by binding":       {{Key: rival.Key()}, {Key: victim.Key()}},
		"by pin":           {{Key: rival.Key(), Peer: p.id}, {Key: victim.Key()}},
		"by a pin in both": {{Key: rival.Key(), Peer: p.id}, {Key: victim.Key(), Peer: p.id}},
	} {
		s := newNode().open(t, "", set)
		give(t, s, p.card(1, p.binding(victim, 1)))
		_, _, err := held{s}.Add(must(p.binding(rival, 1<<62).MarshalBinary()), "")
		require.NoError(t, err)
		s.MarkVerified(rival.Key(), p.id)
		s.MarkVerified(victim.Key(), p.id)

		e, _ := s.View().LookupPeer(p.id)
		require.Equal(t, victim.Key(), e.Key, name)
		require.Equal(t, Verified, e.State, name)
		require.Equal(t, Invalid, entryOf(t, s, rival.Key()).State, name)
		require.Empty(t, entryOf(t, s, rival.Key()).Peer, name)
		require.Equal(t, set, s.Validators(), name)
	}
}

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

func TestABindingForAnotherNetworkOnlyGivesAReason(t *testing.T) {
	v, p := newSigner(), newNode()
	r := newTestRegistry(t, setOf(v))
	b := signed(v, Binding{Network: "main", Peer: p.id, Serial: 9})
	forged := *b
	forged.Network = "fake"
	require.ErrorIs(t, r.AddBinding(&forged), ErrOtherNetwork)
	require.Equal(t, "no binding known", r.Entries(epoch)[0].Reason)

	_, _, err := r.AddCard(p.card(1, b))
	require.EqualError(t, err, `binding is for network "main", this node is on "test": run foggara bind again`)
	require.Contains(t, r.Entries(epoch)[0].Reason, `another network, "main"`)
	require.Zero(t, r.HighestSerial(v.Key()))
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

func seeds() uint64 {
	if testing.Short() {
		return 10
	}
	return 60
}

// tangle returns a set and statements in which a few keys and peers clash in every way.
func tangle(rng *rand.Rand) (set []Validator, statements [][]byte) {
	var signers []*PrivateKey
	var nodes []testNode
	for range 4 {
		seed := fmt.Appendf(nil, "%032x", rng.Uint64())
		signers, nodes = append(signers, must(NewPrivateKey(Ed25519, seed))), append(nodes, seededNode(rng))
	}
	set = setOf(signers[:3]...)
	for i := range set {
		if rng.IntN(3) == 0 {
			set[i].Peer = nodes[rng.IntN(4)].id
		}
	}
	for range 14 {
		signer, node := signers[rng.IntN(4)], nodes[rng.IntN(4)]
		b := Binding{Peer: node.id, Serial: rng.Uint64N(4)}
		if rng.IntN(4) == 0 {
			b.Expiry = epoch
		}
		switch rng.IntN(8) {
		case 0:
			statements = append(statements, must(revocation(signer, b.Serial).MarshalBinary()))
		case 1:
			statements = append(statements, must(signed(signer, b).MarshalBinary()))
		case 2:
			statements = append(statements, node.pinCard(rng.Uint64N(4), signer.Key()))
		default:
			statements = append(statements, node.card(rng.Uint64N(4), signed(signer, b), fmt.Sprintf("/ip4/192.0.2.1/tcp/%d", rng.IntN(99))))
		}
	}
	return set, statements
}

func TestRegistriesAgreeInAnyOrder(t *testing.T) {
	for seed := range seeds() {
		rng := rand.New(rand.NewPCG(seed, 0))
		set, statements := tangle(rng)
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

func TestWhatAStoreOffersGivesAnotherTheSameEntries(t *testing.T) {
	for seed := range seeds() {
		set, statements := tangle(rand.New(rand.NewPCG(seed, 1)))
		from, to := newNode().open(t, "", set), newNode().open(t, "", set)
		var cursor uint64
		for _, data := range statements {
			_, _, err := held{from}.Add(data, "")
			require.NoError(t, err)
			var news []statement.Statement
			news, cursor = held{from}.Since(cursor, nil)
			for _, rec := range news {
				id, _, err := held{to}.Add(rec.Data, "")
				require.NoError(t, err)
				require.Equal(t, rec.ID, id)
				require.Empty(t, held{to}.Missing([]statement.ID{id}))
			}
			require.Equal(t, from.View().Entries(), to.View().Entries(), "seed %d", seed)
		}
	}
}

func TestInvariantsHoldUnderChurnAndEviction(t *testing.T) {
	for seed := range seeds() {
		rng := rand.New(rand.NewPCG(seed, 2))
		set, statements := tangle(rng)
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
				require.Equal(t, needed[id] == 0, r.outside.slots[slot{peer: id}] != nil, "seed %d", seed)
			}
			require.LessOrEqual(t, len(r.outside.slots), 2)
			require.Len(t, r.held, len(r.cards)+len(r.bindings))
		}
	}
}
