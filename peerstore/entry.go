package peerstore

import (
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
)

// State is how far a validator's key is tied to a peer.
type State uint8

// The states of an Entry.
const (
	// Unknown means that no binding or pin is known.
	Unknown State = iota
	// Invalid means that the binding is expired or revoked, or that the peer
	// it names does not agree to speak for the key.
	Invalid
	// Unverified means that the peer is known and may be dialled, and has not
	// completed a hello with this node.
	Unverified
	// Verified means that the peer has completed a hello, or is this node.
	Verified
)

// String returns the state's name in lower case.
func (s State) String() string {
	if names := [...]string{"unknown", "invalid", "unverified", "verified"}; int(s) < len(names) {
		return names[s]
	}
	return fmt.Sprintf("state(%d)", uint8(s))
}

// Entry is what is known of one validator. No two entries have the same Peer.
type Entry struct {
	Key  Key
	Name string
	// Weight is the one that the set gives, or 0. See EffectiveWeight.
	Weight uint64
	// Peer is set if State is Unverified or Verified, and for an expired binding.
	Peer peer.ID
	// Addrs come from Peer's card. They are shared: do not change them.
	Addrs []multiaddr.Multiaddr
	// Claimed says that Peer's own card claims Key. Only then may a hello succeed.
	Claimed bool
	Pinned  bool
	// Leaving says that the key is out of the set and in its grace period.
	Leaving bool
	// Admitted says that Store.Admit gave it that period.
	Admitted bool
	// Expiry is the binding's, or zero.
	Expiry time.Time
	State  State
	// Reason says why State is not Verified, in one line that is safe to print.
	Reason string
}

// EffectiveWeight is what the validator counts for in a share of the set: its
// weight, 1 if it has none, and 0 once it is leaving.
func (e Entry) EffectiveWeight() uint64 {
	if e.Leaving {
		return 0
	}
	return max(1, e.Weight)
}

// Entries returns the set in its order, then the keys in grace, as of now.
func (r *Registry) Entries(now time.Time) []Entry {
	r.Advance(now)
	entries, _ := r.entries(now)
	return entries
}

// entries also returns each peer's place among them.
func (r *Registry) entries(now time.Time) ([]Entry, map[peer.ID]int) {
	entries := make([]Entry, len(r.members))
	byPeer := make(map[peer.ID]int, len(entries))
	for i := range entries {
		// A card claims one key, so claimed entries cannot collide.
		if entries[i] = r.resolve(&r.members[i], now); entries[i].Claimed {
			byPeer[entries[i].Peer] = i
		}
	}
	for i := range entries {
		e := &entries[i]
		if e.Claimed || e.Peer == "" {
			continue
		}
		if other, taken := byPeer[e.Peer]; taken {
			e.Reason = fmt.Sprintf("pinned to %s, which is the peer of %s", e.Peer, entries[other].Key.Short())
			e.State, e.Peer, e.Addrs = Invalid, "", nil
		} else {
			byPeer[e.Peer] = i
		}
	}
	return entries, byPeer
}

// resolve looks at one member alone, so an unclaimed pin may still collide.
func (r *Registry) resolve(m *member, now time.Time) Entry {
	e := Entry{Key: m.Key, Name: m.Name, Weight: m.Weight, Peer: m.Peer, Pinned: m.Peer != "", Leaving: !m.until.IsZero(), Admitted: m.admitted}
	b := r.bindings[m.Key]
	switch {
	case e.Pinned:
	case b == nil && m.otherNetwork != "":
		e.Reason = fmt.Sprintf("no binding for this network: it has one for another network, %q", m.otherNetwork)
		return e
	case b == nil:
		e.Reason = "no binding known"
		return e
	case b.IsRevocation():
		e.State, e.Reason = Invalid, "binding revoked"
		return e
	default:
		e.Peer, e.Expiry = b.Peer, b.Expiry
	}
	if c := r.cards[e.Peer]; c != nil {
		e.Addrs, e.Claimed = c.addrs, c.key == m.Key
	}
	switch {
	case !e.Pinned && b.expired(now):
		e.State, e.Reason = Invalid, "binding expired at "+formatTime(b.Expiry)
	case !e.Pinned && !e.Claimed:
		e.State, e.Reason = Invalid, fmt.Sprintf("bound to %s, and no card of that peer claims the key", e.Peer)
	case !e.Claimed:
		e.State, e.Reason = Unverified, "pinned to a peer that has not claimed the key: claim the pin there"
	case e.Peer == m.verified || e.Peer == r.self:
		e.State = Verified
	default:
		e.State, e.Reason = Unverified, "its peer has not completed a hello"
	}
	if !e.Pinned && !e.Claimed {
		e.Peer, e.Addrs = "", nil
	}
	return e
}

// checkClaim returns nil if this node, given that it claims key, speaks for it.
func (r *Registry) checkClaim(key Key, now time.Time) (expiry time.Time, err error) {
	if m := r.member(key); m != nil && m.Peer == r.self {
		return expiry, nil
	} else if m != nil && m.Peer != "" {
		return expiry, fmt.Errorf("%w: the validator set pins %s to %s, not to this node: stop this node or change the pin", ErrDisplaced, key.Short(), m.Peer)
	}
	switch b := r.bindings[key]; {
	case b == nil:
		return expiry, fmt.Errorf("%w: the validator set does not pin %s to this node: add the pin, or bind with the key", ErrNoBinding, key.Short())
	case b.IsRevocation():
		return expiry, fmt.Errorf("%w: %s speaks through no node: bind again to use this one again", ErrRevoked, key.Short())
	case b.Peer != r.self:
		return expiry, fmt.Errorf("%w: %s has a newer binding to %s: stop this node, or bind again to move the key back", ErrDisplaced, key.Short(), b.Peer)
	case b.expired(now):
		return b.Expiry, fmt.Errorf("%w at %s: bind again to renew it", ErrExpired, formatTime(b.Expiry))
	default:
		return b.Expiry, nil
	}
}

func formatTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }
