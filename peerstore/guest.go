package peerstore

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// MaxGuests is how many keys Store.Admit lets in at once.
const MaxGuests = 256

// guest marks a member that was admitted from outside the set.
type guest struct {
	admitted bool
	stranger bool // its binding is not kept for good, since it never was in the set
}

// Speaks reports whether id's card claims key, and a valid binding or pin backs
// that. The key need not be in the set.
func (s *Store) Speaks(id peer.ID, key Key) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.reg.member(key)
	if m == nil {
		m = &member{Validator: Validator{Key: key}}
	}
	return s.reg.speaks(id, m, time.Now())
}

// Admit gives a key outside the set a grace period of at least d from now, as if
// it had just left. It reports false if MaxGuests are admitted. It is not saved.
func (s *Store) Admit(key Key, d time.Duration) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, r := time.Now(), s.reg
	s.advance(now)
	if m := r.member(key); m != nil {
		if !m.until.IsZero() && m.until.Before(now.Add(d)) {
			m.until = now.Add(d) // the view's alarm then finds nothing due, and is set anew
		}
		return true
	}
	guests := 0
	for _, m := range r.members {
		if m.admitted {
			guests++
		}
	}
	if guests >= MaxGuests || key.IsZero() || d <= 0 {
		return false
	}
	_, known := r.remembered[key]
	r.setMembers(r.Validators(), append(slices.Clone(r.members), member{Validator: Validator{Key: key}, until: now.Add(d)}), now)
	r.member(key).guest = guest{admitted: true, stranger: !known}
	s.membersChanged()
	return true
}

// forgetGuests lets the bindings of strangers whose time is over be evicted again.
func (r *Registry) forgetGuests(before []member) {
	for _, m := range before {
		if m.stranger && r.member(m.Key) == nil {
			delete(r.remembered, m.Key)
			if b := r.bindings[m.Key]; b != nil {
				r.outside.add(slot{key: m.Key}, len(b.data))
			}
		}
	}
}
