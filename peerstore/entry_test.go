package peerstore

import (
	"bytes"
	"crypto/sha256"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"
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

func TestAValidatorCannotTakeOrKnockOutAnothersPeer(t *testing.T) {
	victim, rival, p := newSigner(), newSigner(), newNode()
	for name, set := range map[string][]Validator{
		"by binding":       {{Key: rival.Key()}, {Key: victim.Key()}},
		"by pin":           {{Key: rival.Key(), Peer: p.id}, {Key: victim.Key()}},
		"by a pin in both": {{Key: rival.Key(), Peer: p.id}, {Key: victim.Key(), Peer: p.id}},
	} {
		s := newNode().open(t, "", set)
		give(t, s, p.card(1, p.binding(victim, 1)))
		_, _, err := statementStore{s}.Add(must(p.binding(rival, 1<<62).MarshalBinary()), "")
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
