package peerstore

import (
	"bytes"
	"cmp"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
)

// arrival is a card or a lone binding on its way into a Registry. It is
// planned, verified and applied in three steps, so that the Store holds no
// lock while it verifies and verifies nothing that would change nothing.
type arrival struct {
	card    *card          // nil for a lone binding
	binding *signedBinding // nil for a card that claims a pin

	// Set by plan. Only what was taken is verified, and only that is applied.
	takeCard, takeBinding   bool
	checkCard, checkBinding bool
	refusal                 error // it belongs to another network
}

// outcome says what an arrival changed.
type outcome struct {
	stored  bool // something is held that was not before
	entries bool // the entries may differ
	serial  bool // a remembered key has a higher binding
}

func parseArrival(data []byte, lone bool) (*arrival, error) {
	if lone {
		b, err := parseBinding(data)
		return &arrival{binding: b}, err
	}
	c, err := parseCard(data)
	if err != nil {
		return nil, err
	}
	return &arrival{card: c, binding: c.binding}, nil
}

// addCard parses a card and gives it to add.
func addCard(data []byte, add func(*arrival) error) (peer.ID, Key, error) {
	in, err := parseArrival(data, false)
	if err == nil {
		err = add(in)
	}
	if err != nil {
		return "", Key{}, err
	}
	return in.card.peer, in.card.key, nil
}

func arrivalOf(b *Binding) (*arrival, error) {
	data, err := b.MarshalBinary()
	if err != nil {
		return nil, err
	}
	return parseArrival(data, true)
}

func (r *Registry) add(in *arrival) error {
	r.plan(in, true)
	if err := in.verify(); err != nil {
		return err
	}
	r.apply(in, true)
	return in.refusal
}

// plan decides which parts of in are news and which signatures to check, and
// reports whether there are any. With prove, an old card's is checked too,
// since the caller will be told whose it is.
func (r *Registry) plan(in *arrival, prove bool) bool {
	c, b := in.card, in.binding
	*in = arrival{card: c, binding: b}
	switch {
	case b != nil && b.Network != r.network:
		in.refusal = &otherNetworkError{"binding", b.Network, r.network, "bind again"}
		// Checked once, and only if it explains why a member has no binding.
		m := r.member(b.Validator)
		in.checkBinding = m != nil && m.otherNetwork == "" && r.bindings[m.Key] == nil
		return in.checkBinding
	case c != nil && c.network != r.network:
		in.refusal = &otherNetworkError{"card", c.network, r.network, "check the name in network.toml"}
		return false
	}
	if c != nil {
		held := r.cards[c.peer]
		in.takeCard = c.beats(held)
		in.checkCard = in.takeCard || prove && c.hash != held.hash
	}
	if b != nil {
		best := r.bindings[b.Validator]
		in.takeBinding = b.beats(best)
		// A card is passed on whole, so its binding must verify even if it is old.
		in.checkBinding = in.takeBinding || in.takeCard && !bytes.Equal(b.data, best.data)
	}
	return in.checkCard || in.checkBinding
}

// verify needs no lock. The node's signature goes first, as the cheaper one.
func (in *arrival) verify() error {
	if in.checkCard {
		if err := in.card.verify(); err != nil {
			return err
		}
	}
	if !in.checkBinding {
		return nil
	}
	if err := in.binding.verify(); err != nil {
		return cmp.Or(in.refusal, err)
	}
	return nil
}

// cost estimates verify's work, in Ed25519 signature checks. Any scheme that
// is not known to be quick counts like BLS.
func (in *arrival) cost() int {
	const quick, slow = 5, 100
	n := 1 // for the parsing
	if in.checkCard && in.card.nodeKey.Type() == crypto.Ed25519 {
		n++
	} else if in.checkCard {
		n += 4 * quick // as much as a long RSA key
	}
	if !in.checkBinding {
		return n
	}
	switch in.binding.Validator.Scheme() {
	case Ed25519:
		return n + 1
	case Secp256k1, MLDSA65:
		return n + quick
	}
	return n + slow
}

// apply takes in what plan chose and verify accepted, if it is still news.
//
// A statement that took another's place in a full cache is kept but is not news
// to pass on, unless it is firstHand. Otherwise nodes with full caches could
// hand each other what they evicted for ever.
func (r *Registry) apply(in *arrival, firstHand bool) (out outcome) {
	c, b := in.card, in.binding
	if in.refusal != nil {
		if in.checkBinding && r.member(b.Validator) != nil {
			r.member(b.Validator).otherNetwork = b.Network
			out.entries = true
		}
		return out
	}
	var fresh []*wireForm // in slots that were empty
	if in.takeBinding && b.beats(r.bindings[b.Validator]) {
		_, out.serial = r.remembered[b.Validator]
		out.stored, out.entries = true, r.member(b.Validator) != nil
		if !out.serial && r.bindings[b.Validator] == nil {
			fresh = append(fresh, &b.wireForm)
		}
		r.putBinding(b)
	}
	if in.takeCard && c.peer != r.self && c.beats(r.cards[c.peer]) {
		out.stored, out.entries = true, out.entries || r.needed[c.peer] > 0
		if r.needed[c.peer] == 0 && r.cards[c.peer] == nil {
			fresh = append(fresh, &c.wireForm)
		}
		r.putCard(c)
	}
	if r.trim() && !firstHand {
		for _, s := range fresh {
			s.change = 0
		}
	}
	return out
}

// announce makes a held statement news.
func (r *Registry) announce(s *wireForm) {
	r.changes++
	s.change = r.changes
	r.held[s.id()] = struct{}{}
}

func (r *Registry) putBinding(b *signedBinding) {
	key, old := b.Validator, r.bindings[b.Validator]
	r.dropBinding(key)
	r.bindings[key] = b
	r.announce(&b.wireForm)
	if _, ok := r.remembered[key]; !ok {
		r.outside.add(slot{key: key}, len(b.data))
	}
	if r.member(key) != nil {
		r.need(b.Peer, 1)
		if old != nil {
			r.need(old.Peer, -1)
		}
	}
}

func (r *Registry) dropBinding(key Key) {
	if old := r.bindings[key]; old != nil {
		delete(r.held, old.id())
		delete(r.bindings, key)
		r.outside.remove(slot{key: key})
	}
}

func (r *Registry) putCard(c *card) {
	if old := r.cards[c.peer]; old != nil {
		// A binding that no card carries any longer must travel by itself.
		if b := r.bindings[old.key]; old.carries(b) && !c.carries(b) {
			r.announce(&b.wireForm)
		}
	}
	r.dropCard(c.peer)
	r.cards[c.peer] = c
	r.announce(&c.wireForm)
	r.cacheCard(c.peer)
}

func (r *Registry) dropCard(id peer.ID) {
	if old := r.cards[id]; old != nil {
		delete(r.held, old.id())
		delete(r.cards, id)
		r.outside.remove(slot{peer: id})
	}
}
