package peerstore

import (
	"testing"
)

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
