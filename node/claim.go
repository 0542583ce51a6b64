package node

import (
	"errors"
	"fmt"
	"time"

	"github.com/foggara/foggara/peerstore"
)

// anyNetwork names a store in memory whose network does not matter.
const anyNetwork = "any"

// claim is which validator key the node speaks for: by a binding, or else by a pin.
type claim struct {
	key     peerstore.Key
	binding *peerstore.Binding
}

// claimFile is binding.json. It has one of the two fields.
type claimFile struct {
	versioned
	Binding []byte        `json:"binding,omitempty"`
	Pinned  peerstore.Key `json:"pinned,omitzero"`
}

func bindingClaim(b *peerstore.Binding) (claim, error) {
	if b == nil {
		return claim{}, fmt.Errorf("%w: it is nil", peerstore.ErrInvalidBinding)
	}
	return claim{b.Validator, b}, nil
}

func (c claim) applyTo(store *peerstore.Store) error {
	if c.binding != nil {
		return store.SetBinding(c.binding)
	}
	return store.ClaimPin(c.key)
}

// SetBinding makes the node speak for b's key at once, and saves b in the home.
// Given a revocation, the node keeps and spreads it.
func (n *Node) SetBinding(b *peerstore.Binding) error {
	c, err := bindingClaim(b)
	if err != nil {
		return err
	}
	return n.setClaim(c)
}

// ClaimPin makes the node speak for a key that the validator set pins to it, and
// saves that in the home.
func (n *Node) ClaimPin(key peerstore.Key) error { return n.setClaim(claim{key: key}) }

func (n *Node) setClaim(c claim) error {
	n.claimMu.Lock()
	defer n.claimMu.Unlock()
	if err := c.applyTo(n.identity); err != nil {
		return err
	}
	if !n.identity.View().Self().Key.IsZero() {
		n.warnings.set(claimName, "")
	}
	return n.home.saveClaim(c)
}

// startClaim takes up the saved claim, and then the one in Config.
func (n *Node) startClaim() error {
	saved, err := n.home.readClaim()
	if err != nil {
		return err
	}
	if !saved.key.IsZero() {
		// The node starts all the same, so that foggara bind can mend it.
		if err := saved.applyTo(n.identity); err != nil {
			n.warnings.set(claimName, fmt.Sprintf("%s is not used: %v", n.home.path(claimName), err))
			saved = claim{}
		}
	}
	switch cfg := &n.cfg; {
	case cfg.Binding != nil:
		err := n.SetBinding(cfg.Binding)
		if errors.Is(err, peerstore.ErrSuperseded) && saved.key == cfg.Binding.Validator {
			return nil // it has been renewed since the application was given it
		}
		return err
	case cfg.Signer != nil && (saved.binding == nil || saved.key != cfg.Signer.Key()):
		b := &peerstore.Binding{Network: n.network.Name, Peer: n.ID(), Serial: n.identity.NextSerial(cfg.Signer.Key())}
		if err := b.Sign(cfg.Signer); err != nil {
			return err
		}
		return n.SetBinding(b)
	case !cfg.Pinned.IsZero():
		return n.ClaimPin(cfg.Pinned)
	}
	return nil
}

// Validator returns the key that the home's node claims, or the zero Key.
func (h *Home) Validator() (peerstore.Key, error) {
	c, err := h.readClaim()
	return c.key, err
}

// SetBinding is Node.SetBinding for a node that is not running; for one that is,
// the error is ErrHomeInUse. A home without network.toml takes a binding for any
// network, and no revocation.
func (h *Home) SetBinding(b *peerstore.Binding) error {
	c, err := bindingClaim(b)
	if err != nil {
		return err
	}
	return h.setClaim(c)
}

// ClaimPin is Node.ClaimPin for a node that is not running; for one that is, the
// error is ErrHomeInUse.
func (h *Home) ClaimPin(key peerstore.Key) error { return h.setClaim(claim{key: key}) }

// NextSerial returns a serial above that of any binding of key that the home has
// seen. While its node runs, the error is ErrHomeInUse.
func (h *Home) NextSerial(key peerstore.Key) (serial uint64, err error) {
	err = h.withIdentity(anyNetwork, func(store *peerstore.Store) error {
		serial = store.NextSerial(key)
		return nil
	})
	return serial, err
}

// Validators returns the set in force: the last one given at run time, or else
// network.toml's. While the home's node runs, the error is ErrHomeInUse.
func (h *Home) Validators() (set []peerstore.Validator, err error) {
	err = h.withIdentity(anyNetwork, func(store *peerstore.Store) error {
		set = store.Validators()
		return nil
	})
	return set, err
}

// Self says whether the home's binding or pin counts, by what the home has
// seen. It needs network.toml. While the home's node runs, the error is ErrHomeInUse.
func (h *Home) Self() (self peerstore.Self, err error) {
	if _, err := h.Network(); err != nil {
		return self, err
	}
	err = h.withIdentity(anyNetwork, func(store *peerstore.Store) error {
		self = store.View().Self()
		return nil
	})
	return self, err
}

func (h *Home) setClaim(c claim) error {
	network := anyNetwork
	if c.binding != nil {
		if _, err := h.Network(); err != nil && c.binding.IsRevocation() {
			return err
		}
		network = c.binding.Network
	}
	return h.withIdentity(network, func(store *peerstore.Store) error {
		if err := c.applyTo(store); err != nil {
			return err
		}
		return h.saveClaim(c)
	})
}

// withIdentity calls f under the home's lock, on the store as a node would have
// it. A home without network.toml gets one in memory, for the network named.
func (h *Home) withIdentity(fallback string, f func(*peerstore.Store) error) (err error) {
	if err := h.checkOwner(); err != nil {
		return err
	}
	unlock, err := h.lock()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unlock()) }()
	saved, err := h.readClaim()
	if err != nil {
		return err
	}
	keeper := h
	network, err := h.Network()
	if errors.Is(err, ErrNoNetwork) {
		keeper, network, err = &Home{key: h.key}, &Network{Name: fallback}, nil
	}
	if err != nil {
		return err
	}
	if err := keeper.prepareData(network.Name); err != nil {
		return err
	}
	store, err := keeper.openIdentity(network, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	if !saved.key.IsZero() {
		_ = saved.applyTo(store) // an unusable claim is what f may be about to replace
	}
	return f(store)
}

func (h *Home) openIdentity(network *Network, grace time.Duration) (*peerstore.Store, error) {
	return peerstore.Open(peerstore.Config{
		Network: network.Name, NodeKey: h.key, Path: h.path(identityName), Validators: network.Validators, Grace: grace,
	})
}

func (h *Home) readClaim() (claim, error) {
	const remedy = "remove it and run foggara bind again"
	var file claimFile
	if _, err := readStored(h.path(claimName), &file, remedy); err != nil {
		return claim{}, err
	}
	if len(file.Binding) == 0 {
		return claim{key: file.Pinned}, nil
	}
	var b peerstore.Binding
	if err := b.UnmarshalBinary(file.Binding); err != nil {
		return claim{}, fmt.Errorf("cannot use %s (%s): %w", h.path(claimName), remedy, err)
	}
	return bindingClaim(&b)
}

// saveClaim leaves a revocation to the store, since it changes no claim.
func (h *Home) saveClaim(c claim) (err error) {
	if h.dir == "" || c.binding != nil && c.binding.IsRevocation() {
		return nil
	}
	file := claimFile{versioned: versioned{formatVersion}}
	if c.binding == nil {
		file.Pinned = c.key
	} else if file.Binding, err = c.binding.MarshalBinary(); err != nil {
		return err
	}
	if err := writeStored(h.path(claimName), file); err != nil {
		return fmt.Errorf("cannot save the binding, so it will not outlive this run: %w", err)
	}
	return nil
}
