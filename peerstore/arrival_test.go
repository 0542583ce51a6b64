package peerstore

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestABindingForAnotherNetworkOnlyGivesAReason(t *testing.T) {
	v, p := newSigner(), newNode()
	r := newTestRegistry(t, setOf(v))
	b := signed(v, Binding{Network: "main", Peer: p.id, Serial: 9})
	forged := *b
	forged.Network = "fake"
	require.ErrorIs(t, r.AddBinding(&forged), ErrOtherNetwork)
	require.Equal(t, "no binding known", r.Entries(epoch)[0].Reason)

	_, _, err := r.AddCard(p.card(1, b))
	require.EqualError(t, err, `binding is for network "main", this node is on "test": bind again`)
	require.Contains(t, r.Entries(epoch)[0].Reason, `another network, "main"`)
	require.Zero(t, r.HighestSerial(v.Key()))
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
