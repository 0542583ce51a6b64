package peerstore

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/statement"
)

// Registry holds the rules that say which peer speaks for which key. It does
// no I/O, reads no clock, and is not safe for concurrent use: Store drives it.
//
// It keeps each key's highest binding and each peer's latest card. Both orders
// are total, so registries with the same set that were given the same cards
// and bindings agree, in whatever order those came.
type Registry struct {
	network string
	grace   time.Duration
	self    peer.ID // whose card is never evicted; may be empty

	// members is the set in its order, then the keys in grace. Views share
	// index, so it is replaced and never changed.
	members []member
	index   map[Key]int
	// remembered has the keys whose highest binding is never evicted.
	remembered map[Key]struct{}
	// needed counts the members that are pinned or bound to each peer.
	needed map[peer.ID]int

	bindings map[Key]*signedBinding
	cards    map[peer.ID]*card
	held     map[statement.ID]struct{}
	outside  outsideCache // the bindings not remembered and the cards not needed
	changes  uint64       // counts the statements that were news
}

type member struct {
	Validator
	guest
	keyHash      statement.KeyHash
	until        time.Time // the end of its grace period; zero while in the set
	verified     peer.ID   // the last peer to complete a hello as this key
	otherNetwork string    // another network for which the key signed a binding
}

// NewRegistry returns a registry with an empty validator set. A key that
// leaves the set counts as in it for the grace period.
func NewRegistry(network string, grace time.Duration) *Registry {
	return &Registry{
		network:    network,
		grace:      grace,
		remembered: map[Key]struct{}{},
		needed:     map[peer.ID]int{},
		bindings:   map[Key]*signedBinding{},
		cards:      map[peer.ID]*card{},
		held:       map[statement.ID]struct{}{},
		outside:    newOutsideCache(),
	}
}

// SetValidators replaces the validator set. Keys that leave start their grace
// period at now; those that had left before keep the end they had.
func (r *Registry) SetValidators(set []Validator, now time.Time) error {
	if err := CheckValidators(set); err != nil {
		return err
	}
	leaving := slices.Clone(r.members)
	for i := range leaving {
		if leaving[i].until.IsZero() {
			leaving[i].until = now.Add(r.grace)
		}
	}
	r.setMembers(set, leaving, now)
	return nil
}

// Advance drops the keys whose grace period has ended, and reports whether
// there were any.
func (r *Registry) Advance(now time.Time) bool {
	if !slices.ContainsFunc(r.members, func(m member) bool { return !m.until.IsZero() && !now.Before(m.until) }) {
		return false
	}
	r.setMembers(r.Validators(), r.members, now)
	return true
}

// Validators returns the set as it was given, without the keys in grace.
func (r *Registry) Validators() []Validator {
	set := make([]Validator, 0, len(r.members))
	for _, m := range r.members {
		if m.until.IsZero() {
			set = append(set, m.Validator)
		}
	}
	return set
}

// setMembers installs set, then those of leaving that are still in grace and
// not in set, and works out anew which statements may be evicted.
func (r *Registry) setMembers(set []Validator, leaving []member, now time.Time) {
	members := make([]member, 0, len(set))
	index := make(map[Key]int, len(set))
	add := func(v Validator, until time.Time) {
		if _, ok := index[v.Key]; ok {
			return
		}
		m := member{}
		if old := r.member(v.Key); old != nil {
			m = *old
		} else {
			m.keyHash = hashKey(v.Key)
		}
		if m.Validator, m.until = v, until; until.IsZero() {
			m.guest = guest{}
		}
		index[v.Key] = len(members)
		members = append(members, m)
	}
	for _, v := range set {
		add(v, time.Time{})
	}
	for _, m := range leaving {
		if now.Before(m.until) {
			add(m.Validator, m.until)
		}
	}
	before := r.members
	r.members, r.index = members, index
	r.forgetGuests(before)

	clear(r.needed)
	for _, m := range members {
		r.remember(m.Key)
		r.need(m.Peer, 1)
		if b := r.bindings[m.Key]; b != nil {
			r.need(b.Peer, 1)
		}
	}
	for id, c := range r.cards {
		// The cache may have evicted a binding and kept the card around it.
		if b := c.binding; b != nil && r.member(c.key) != nil && b.beats(r.bindings[c.key]) {
			r.putBinding(b)
		}
		r.cacheCard(id)
	}
	r.trim()
}

func (r *Registry) member(key Key) *member {
	if i, ok := r.index[key]; ok {
		return &r.members[i]
	}
	return nil
}

// remember keeps key's highest binding from now on.
func (r *Registry) remember(key Key) {
	r.remembered[key] = struct{}{}
	r.outside.remove(slot{key: key})
}

func (r *Registry) need(id peer.ID, delta int) {
	if id == "" {
		return
	}
	if r.needed[id] += delta; r.needed[id] == 0 {
		delete(r.needed, id)
	}
	r.cacheCard(id)
}

// AddCard verifies and takes in a card, and returns its peer and the key that
// it claims. An old card is no error. The claim alone proves nothing: Entries
// says who speaks for a key.
func (r *Registry) AddCard(data []byte) (peer.ID, Key, error) {
	return addCard(data, r.add)
}

// AddBinding verifies and takes in a binding or a revocation. An old one is no
// error.
func (r *Registry) AddBinding(b *Binding) error {
	in, err := arrivalOf(b)
	if err != nil {
		return err
	}
	return r.add(in)
}

// MarkVerified notes that id completed a hello as key. It reports whether that
// is news, which it is not unless id speaks for key.
func (r *Registry) MarkVerified(key Key, id peer.ID, now time.Time) bool {
	m := r.member(key)
	if m == nil || m.verified == id || !r.speaks(id, m, now) {
		return false
	}
	m.verified = id
	return true
}

func (r *Registry) speaks(id peer.ID, m *member, now time.Time) bool {
	e := r.resolve(m, now)
	return e.Claimed && e.Peer == id && e.State != Invalid
}

// HighestSerial returns the serial of key's highest known binding, or 0.
func (r *Registry) HighestSerial(key Key) uint64 {
	if b := r.bindings[key]; b != nil {
		return b.Serial
	}
	return 0
}
