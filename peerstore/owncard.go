package peerstore

import (
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/foggara/foggara/peerstore/internal/pb"
)

const (
	// duplicateRetry is how long this node lets a duplicate's card stand before it tries
	// its own again, in case the duplicate has stopped.
	duplicateRetry = 5 * time.Minute
	// maxReplacements is how many cards of its own key a node supersedes per duplicateRetry.
	maxReplacements = 4
)

// ownCard is what this node's card is made from.
type ownCard struct {
	key      Key
	binding  *signedBinding // nil if key is claimed as a pin
	addrs    []multiaddr.Multiaddr
	instance uint64
	sequence uint64 // the highest made or heard

	heard          uint64 // the highest sequence of a card that another instance made
	replacements   int    // since replacementsAt
	replacementsAt time.Time
	duplicateUntil time.Time // the end of the warning
}

// SetBinding makes this node claim b's key, and returns once b's serial is
// synced. A revocation, of any key, is spread and changes no claim.
//
// A binding below the highest known is refused with ErrSuperseded, unless it is
// the first claim since Open or repeats the claim. So a node whose binding was
// displaced, revoked or has expired still starts, and Self says what happened.
func (s *Store) SetBinding(b *Binding) error {
	if b == nil {
		return fmt.Errorf("%w: it is nil", ErrInvalidBinding)
	}
	in, err := arrivalOf(b)
	if err != nil {
		return err
	}
	if b.Network != s.Network() {
		return &otherNetworkError{"binding", b.Network, s.Network(), "bind again"}
	}
	if !b.IsRevocation() && b.Peer != s.ID() {
		return fmt.Errorf("%w: it names %s, and this node is %s: bind this node", ErrOtherPeer, b.Peer, s.ID())
	}
	if err := in.binding.verify(); err != nil {
		return err
	}
	in.takeBinding = true
	return s.update(func(now time.Time) error {
		b, best := in.binding, s.reg.bindings[in.binding.Validator]
		starting := !b.IsRevocation() && (s.own.key.IsZero() || s.own.binding != nil && s.own.binding.hash == b.hash)
		if best != nil && best.beats(b) && !starting {
			return fmt.Errorf("%w: its serial is %d, and one with %d is known: make a new one", ErrSuperseded, b.Serial, best.Serial)
		}
		if !b.IsRevocation() {
			if err := s.claim(b.Validator, b, now); err != nil {
				return err
			}
		}
		s.reg.remember(b.Validator)
		s.dirty = true
		s.applied(s.reg.apply(in, true))
		return nil
	})
}

// CheckBinding says why b would not count once it is set, as far as the set and
// the known bindings show. SetBinding takes such a binding from a node that starts.
func (s *Store) CheckBinding(b *Binding) error {
	if b == nil || b.IsRevocation() || b.Network != s.Network() || b.Peer != s.ID() {
		return nil // SetBinding judges these
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	m, best := s.reg.member(b.Validator), s.reg.bindings[b.Validator]
	switch {
	case !b.Expiry.IsZero() && !b.Expiry.After(time.Now()):
		return fmt.Errorf("%w before it was attached: make a new one that is valid for longer", ErrExpired)
	case m != nil && m.Peer != "" && m.Peer != s.ID():
		return fmt.Errorf("%w: the validator set pins %s to %s: change the pin first", ErrDisplaced, b.Validator.Short(), m.Peer)
	case best != nil && best.Serial > b.Serial && !best.IsRevocation() && best.Peer != s.ID():
		return fmt.Errorf("%w, and this node %w, by a newer one to %s: bind again to move the key back", ErrSuperseded, ErrDisplaced, best.Peer)
	case best != nil && best.Serial > b.Serial:
		return fmt.Errorf("%w: its serial is %d, and one with %d is known: make a new one", ErrSuperseded, b.Serial, best.Serial)
	}
	return nil
}

// ClaimPin makes this node claim key without a binding. The claim counts on
// every node whose validator set pins key to this node. The pin may come later,
// unless the node has a claim that counts now: that is kept, and the error
// matches ErrNotPinned.
func (s *Store) ClaimPin(key Key) error {
	if key.IsZero() {
		return fmt.Errorf("%w: it is empty", ErrInvalidKey)
	}
	return s.update(func(now time.Time) error {
		if m := s.reg.member(key); (m == nil || m.Peer != s.ID()) && !s.own.key.IsZero() {
			if _, err := s.reg.checkClaim(s.own.key, now); err == nil {
				return fmt.Errorf("%s is %w, which still speaks for %s: add the pin to the validator set first", key.Short(), ErrNotPinned, s.own.key.Short())
			}
		}
		return s.claim(key, nil, now)
	})
}

func (s *Store) claim(key Key, b *signedBinding, now time.Time) error {
	if s.saveClaim != nil {
		var binding *Binding
		if b != nil {
			binding = new(b.Binding)
		}
		if err := s.saveClaim(key, binding); err != nil {
			return err
		}
	}
	if c := s.reg.cards[s.ID()]; c != nil && c.key == key && (c.carries(b) || b == nil && c.binding == nil) {
		return nil
	}
	before := s.own
	s.own.key, s.own.binding = key, b
	if err := s.issue(0, now); err != nil {
		s.own = before
		return err
	}
	s.reg.remember(key)
	s.interest = nil
	return nil
}

// renewal returns a binding that names this node and is above the one in its
// card, or nil. A node restored from a backup learns its current binding so.
func (s *Store) renewal() *signedBinding {
	if best := s.reg.bindings[s.own.key]; s.own.binding != nil && best != nil && best.Peer == s.ID() && best.beats(s.own.binding) {
		return best
	}
	return nil
}

// SetAddrs sets the addresses in this node's card. Of too many, public ones
// are kept first and loopback ones last. The same addresses make no new card.
func (s *Store) SetAddrs(addrs []multiaddr.Multiaddr) {
	addrs = cardAddrs(addrs)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.tasks.Cancelled() && !slices.EqualFunc(addrs, s.own.addrs, multiaddr.Multiaddr.Equal) {
		s.own.addrs = addrs
		s.reissue(0)
	}
}

// cardAddrs returns as many of addrs as a card holds, in a fixed order.
func cardAddrs(addrs []multiaddr.Multiaddr) []multiaddr.Multiaddr {
	var out []multiaddr.Multiaddr
	for _, addr := range addrs {
		if transport, _ := peer.SplitAddr(addr); len(transport) > 0 {
			out = append(out, transport)
		}
	}
	rank := func(a multiaddr.Multiaddr) int {
		if manet.IsPublicAddr(a) {
			return 0
		} else if manet.IsIPLoopback(a) {
			return 2
		}
		return 1
	}
	out = multiaddr.Unique(out)
	slices.SortStableFunc(out, func(a, b multiaddr.Multiaddr) int { return rank(a) - rank(b) })
	size := 0
	for i, addr := range out {
		if size += len(addr.Bytes()); i == MaxCardAddrs || size > maxAddrBytes {
			return out[:i]
		}
	}
	return out
}

// OwnCard returns this node's card in its wire form, or nil if it claims no key.
func (s *Store) OwnCard() []byte { return slices.Clone(statementStore{s}.Own().Data) }

// issue signs a new card. Its sequence number follows the clock, so it is
// above the old ones even after the disk was wiped; heardOwn covers the rest.
func (s *Store) issue(replaces uint64, now time.Time) error {
	if b := s.renewal(); b != nil {
		s.own.binding = b
	}
	body := &pb.CardBody{
		Network:  s.Network(),
		Sequence: above(s.own.sequence, now),
		Instance: s.own.instance,
		Replaces: replaces,
		Claim:    &pb.CardBody_PinnedKey{PinnedKey: s.own.key.String()},
	}
	if s.own.binding != nil {
		body.Claim = &pb.CardBody_Binding{Binding: s.own.binding.data}
	}
	for _, addr := range s.own.addrs {
		body.Addrs = append(body.Addrs, addr.Bytes())
	}
	c, err := signCard(s.nodeKey, body)
	if err != nil {
		return fmt.Errorf("sign this node's card: %w", err)
	}
	s.own.sequence = c.sequence
	s.reg.putCard(c)
	s.applied(outcome{stored: true, entries: true})
	return nil
}

// reissue is issue for callers that have nobody to return an error to.
func (s *Store) reissue(replaces uint64) {
	if s.own.key.IsZero() {
		return
	}
	if err := s.issue(replaces, time.Now()); err != nil {
		log.Errorw("card not updated", "err", err)
	}
}

// heardOwn handles a card that has this node's key and beats this node's own.
//
// It may be from before a wiped disk or a clock set back, and must then be
// superseded. It may be from a duplicate that runs from a copy of this home, which
// would answer in kind for ever. So the new card names the instance that it
// replaces, and an instance that reads its own name there gives way.
func (s *Store) heardOwn(c *card, now time.Time) {
	own := &s.own
	if c.sequence <= own.heard || !c.beats(s.reg.cards[s.ID()]) {
		return
	}
	own.heard, own.sequence = c.sequence, max(own.sequence, c.sequence)
	s.saveWithin(saveDelay)
	if own.key.IsZero() {
		return
	}
	own.duplicateUntil = now.Add(duplicateRetry + time.Minute)
	s.endView()
	if now.Sub(own.replacementsAt) >= duplicateRetry {
		own.replacements, own.replacementsAt = 0, now
	}
	switch {
	case s.duplicateAlarm.timer != nil: // it has given way already
	case c.replaces == own.instance || own.replacements >= maxReplacements:
		log.Warnw("another node is running with this node's key", "addrs", c.addrs)
		s.setAlarm(&s.duplicateAlarm, duplicateRetry, func() { s.reissue(0) })
	default:
		own.replacements++
		s.reissue(c.instance)
	}
}
