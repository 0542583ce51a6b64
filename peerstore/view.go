package peerstore

import (
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	// expiryWarning is how long before a binding expires its warning starts.
	expiryWarning = 7 * 24 * time.Hour
	// maxSleep bounds how late a deadline is seen after the wall clock jumps.
	maxSleep = time.Minute
)

const emptiedWarning = "the validator set was replaced by an empty one, so this node peers with no validator: set the validators again"

var errNoClaim = fmt.Errorf("%w: this node claims no validator key: bind this node", ErrNoBinding)

// Self is this node's own status as a validator.
type Self struct {
	// Key is the key that this node claims, or zero.
	Key Key
	// Err is nil if this node holds a valid binding or pin for Key, in the set
	// or not. Else it matches ErrNoBinding, ErrExpired, ErrRevoked or ErrDisplaced.
	Err error
	// Expiry is the binding's, or zero.
	Expiry time.Time
}

// View is an immutable snapshot of a Store, safe for concurrent use.
type View struct {
	changed  chan struct{}
	self     Self
	entries  []Entry
	byKey    map[Key]int
	byPeer   map[peer.ID]int
	warnings []string
}

// Changed is closed when v is superseded: by a change, an expiry or the end of
// a grace period. Closing the Store does not close it.
func (v *View) Changed() <-chan struct{} { return v.changed }

// Self returns this node's own status.
func (v *View) Self() Self { return v.self }

// Lookup returns the entry of a key that is in the set or in grace.
func (v *View) Lookup(key Key) (Entry, bool) {
	if i, ok := v.byKey[key]; ok {
		return v.entries[i], true
	}
	return Entry{}, false
}

// LookupPeer returns the entry whose Peer is id. That peer speaks for the key
// only if the entry is Claimed and not Invalid.
func (v *View) LookupPeer(id peer.ID) (Entry, bool) {
	if i, ok := v.byPeer[id]; ok {
		return v.entries[i], true
	}
	return Entry{}, false
}

// Entries returns the set in its order, then the keys in grace. The slice is
// shared: do not change it.
func (v *View) Entries() []Entry { return v.entries }

// Warnings returns what an operator should look at, one line each.
func (v *View) Warnings() []string { return slices.Clone(v.warnings) }

// View returns the current snapshot. It is one atomic load unless something
// has changed since the last call.
func (s *Store) View() *View {
	if v := s.view.Load(); v != nil {
		return v
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.currentView()
}

func (s *Store) currentView() *View {
	if v := s.view.Load(); v != nil {
		return v
	}
	now := time.Now()
	s.advance(now)
	v := &View{changed: make(chan struct{}), byKey: s.reg.index, self: Self{Key: s.own.key, Err: errNoClaim}}
	v.entries, v.byPeer = s.reg.entries(now)
	if !s.own.key.IsZero() {
		v.self.Expiry, v.self.Err = s.reg.checkClaim(s.own.key, now)
	}
	v.warnings = s.warnings(v, now)
	s.view.Store(v)
	s.wakeAt(s.nextDeadline(v, now))
	return v
}

// endView ends the current view. The next is built when it is asked for, so
// a burst of changes costs one rebuild.
func (s *Store) endView() {
	if v := s.view.Swap(nil); v != nil {
		close(v.changed)
	}
}

func (s *Store) warnings(v *View, now time.Time) (out []string) {
	soon := func(expiry time.Time) bool { return expiry.After(now) && !now.Before(expiry.Add(-expiryWarning)) }
	own, inSet := v.Lookup(v.self.Key)
	switch {
	case v.self.Key.IsZero():
	case v.self.Err != nil:
		out = append(out, v.self.Err.Error())
	case !inSet || own.Leaving:
		out = append(out, fmt.Sprintf("this node's key %s is not in the validator set", v.self.Key.Short()))
	}
	if soon(v.self.Expiry) {
		out = append(out, fmt.Sprintf("this node's binding expires at %s: bind again to renew it", formatTime(v.self.Expiry)))
	}
	var first Entry
	expiring := 0
	for _, e := range v.entries {
		if e.Key != v.self.Key && !e.Leaving && soon(e.Expiry) {
			if expiring++; expiring == 1 || e.Expiry.Before(first.Expiry) {
				first = e
			}
		}
	}
	if expiring > 0 {
		out = append(out, fmt.Sprintf("the binding of validator %s expires at %s (%d in all within 7 days)", first.Key.Short(), formatTime(first.Expiry), expiring))
	}
	if now.Before(s.own.duplicateUntil) {
		out = append(out, "another node signed a card with this node's key: a duplicate runs from a copy of this home, unless the home was restored and the clock set back")
	}
	if s.replaced != nil && s.replaced.base != s.configured {
		out = append(out, "the configured validator set has changed, but one set at run time is in force: set the one you want")
	}
	if s.replaced != nil && len(s.replaced.set) == 0 {
		out = append(out, emptiedWarning)
	}
	if s.saveErr != nil {
		out = append(out, s.saveErr.Error())
	}
	return out
}

// nextDeadline returns when time alone next changes v, or the zero time.
func (s *Store) nextDeadline(v *View, now time.Time) (next time.Time) {
	consider := func(t time.Time) {
		if t.After(now) && (next.IsZero() || t.Before(next)) {
			next = t
		}
	}
	expiry := func(t time.Time) {
		if !t.IsZero() {
			consider(t)
			consider(t.Add(-expiryWarning))
		}
	}
	consider(s.own.duplicateUntil)
	expiry(v.self.Expiry)
	for i := range v.entries {
		expiry(v.entries[i].Expiry)
		consider(s.reg.members[i].until)
	}
	return next
}

// wakeAt has the current view superseded at t, unless t is zero.
func (s *Store) wakeAt(t time.Time) {
	if t.IsZero() {
		s.viewAlarm.stop()
		return
	}
	s.setAlarm(&s.viewAlarm, min(time.Until(t), maxSleep), func() {
		if now := time.Now(); now.Before(t) {
			s.wakeAt(t)
		} else {
			s.advance(now)
			s.endView()
		}
	})
}
