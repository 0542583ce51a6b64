package node

import (
	"context"
	"errors"
	"fmt"

	"github.com/foggara/foggara/internal/stored"
	"github.com/foggara/foggara/peerstore"
)

// anyNetwork names a store in memory whose network does not matter.
const anyNetwork = "any"

// claimFile is binding.json, which says for which validator key the node
// speaks. It has one of the two fields.
type claimFile struct {
	stored.Versioned
	Binding []byte        `json:"binding,omitempty"`
	Pinned  peerstore.Key `json:"pinned,omitzero"`
}

// claim is a key, with its binding unless it is pinned.
type claim struct {
	key     peerstore.Key
	binding *peerstore.Binding
}

// SetBinding makes the node speak for b's key at once, and saves b in the home.
// Given a revocation, the node keeps and spreads it.
func (n *Node) SetBinding(b *peerstore.Binding) error { return n.identity.SetBinding(b) }

// ClaimPin makes the node speak for a key that the validator set pins to it, and
// saves that in the home. See peerstore.Store.ClaimPin for a key that it does not pin.
func (n *Node) ClaimPin(key peerstore.Key) error { return n.identity.ClaimPin(key) }

// startIdentity takes up the saved claim, and then the one in Config.
func (n *Node) startIdentity(ctx context.Context) error {
	saved, err := n.home.readClaim()
	if err != nil {
		return err
	}
	cfg := peerstore.Config{Network: n.network.Name, Validators: n.network.Validators, Path: n.home.path(identityName), Grace: n.cfg.Grace}
	n.identity, err = n.home.openIdentity(cfg, saved, func(problem string) { n.warnings.set(claimName, problem) })
	if err != nil {
		return err
	}
	n.onClose(n.identity.Close)
	if n.identity.View().Self().Key.IsZero() {
		saved = claim{}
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
		if err := b.SignContext(ctx, cfg.Signer); err != nil {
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
// network, and no revocation. A binding that would not count is refused.
func (h *Home) SetBinding(b *peerstore.Binding) error {
	network := anyNetwork
	if b != nil {
		if _, err := h.Network(); err != nil && b.IsRevocation() {
			return err
		}
		network = b.Network
	}
	return h.withIdentity(network, true, func(store *peerstore.Store) error {
		if err := store.CheckBinding(b); err != nil {
			return err
		}
		return store.SetBinding(b)
	})
}

// ClaimPin is Node.ClaimPin for a node that is not running; for one that is, the
// error is ErrHomeInUse.
func (h *Home) ClaimPin(key peerstore.Key) error {
	return h.withIdentity(anyNetwork, true, func(store *peerstore.Store) error { return store.ClaimPin(key) })
}

// NextSerial returns a serial above that of any binding of key that the home has
// seen. While its node runs, the error is ErrHomeInUse.
func (h *Home) NextSerial(key peerstore.Key) (serial uint64, err error) {
	err = h.withIdentity(anyNetwork, false, func(store *peerstore.Store) error {
		serial = store.NextSerial(key)
		return nil
	})
	return serial, err
}

// Validators returns the set in force: the last one given at run time, or else
// network.toml's. While the home's node runs, the error is ErrHomeInUse.
func (h *Home) Validators() (set []peerstore.Validator, err error) {
	err = h.withIdentity(anyNetwork, false, func(store *peerstore.Store) error {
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
	err = h.withIdentity(anyNetwork, false, func(store *peerstore.Store) error {
		self = store.View().Self()
		return nil
	})
	return self, err
}

// withIdentity calls f under the home's lock, on the store as a node would have
// it. A home without network.toml gets one in memory, for the network named. The
// store saves nothing. With save, an f that succeeded runs again on one that does.
func (h *Home) withIdentity(fallback string, save bool, f func(*peerstore.Store) error) (err error) {
	if err := h.checkOwner(); err != nil {
		return err
	}
	h, lock, err := takeHome(h.dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.release(err)) }()
	if err := h.checkComplete(claimName, configName, logsName); err != nil {
		return err
	}
	saved, err := h.readClaim()
	if err != nil {
		return err
	}
	cfg := peerstore.Config{Network: fallback, ReadOnly: true}
	switch network, err := h.Network(); {
	case err == nil:
		cfg.Network, cfg.Validators, cfg.Path = network.Name, network.Validators, h.path(identityName)
	case !errors.Is(err, ErrNoNetwork):
		return err
	case fallback == anyNetwork && saved.binding != nil:
		cfg.Network = saved.binding.Network
	}
	call := func() error {
		store, err := h.openIdentity(cfg, saved, func(string) {})
		if err != nil {
			return err
		}
		return errors.Join(f(store), store.Close())
	}
	if err := call(); err != nil || !save {
		return err
	}
	if cfg.ReadOnly = false; cfg.Path != "" {
		if err := h.prepareData(cfg.Network); err != nil {
			return err
		}
	}
	return errors.Join(call(), h.recordHeld(false))
}

// openIdentity returns the store with the saved claim, and saves each later one.
// A claim that cannot be used goes to warn, since a new one is how to mend it.
func (h *Home) openIdentity(cfg peerstore.Config, saved claim, warn func(problem string)) (*peerstore.Store, error) {
	restored := false
	cfg.NodeKey = h.key
	cfg.SaveClaim = func(key peerstore.Key, b *peerstore.Binding) (err error) {
		if restored && !cfg.ReadOnly {
			if err = h.saveClaim(key, b); err == nil {
				warn("")
			}
		}
		return err
	}
	store, err := peerstore.Open(cfg)
	if err != nil {
		return nil, err
	}
	if saved.binding != nil {
		err = store.SetBinding(saved.binding)
	} else if !saved.key.IsZero() {
		err = store.ClaimPin(saved.key)
	}
	if err != nil {
		warn(fmt.Sprintf("%s is not used: %v", h.path(claimName), err))
	}
	restored = true
	return store, nil
}

func (h *Home) readClaim() (claim, error) {
	const remedy = "remove it and bind again"
	var file claimFile
	if _, err := stored.ReadJSON(h.path(claimName), &file, remedy); err != nil {
		return claim{}, err
	}
	if len(file.Binding) == 0 {
		return claim{key: file.Pinned}, nil
	}
	var b peerstore.Binding
	if err := b.UnmarshalBinary(file.Binding); err != nil {
		return claim{}, fmt.Errorf("cannot use %s (%s): %w", h.path(claimName), remedy, err)
	}
	return claim{b.Validator, &b}, nil
}

func (h *Home) saveClaim(key peerstore.Key, b *peerstore.Binding) (err error) {
	var file claimFile
	if b == nil {
		file.Pinned = key
	} else if file.Binding, err = b.MarshalBinary(); err != nil {
		return err
	}
	if err := stored.WriteJSON(h.path(claimName), &file); err != nil {
		return fmt.Errorf("cannot save the binding: %w", err)
	}
	_ = h.recordHeld(false) // the claim stands, and a running node tries again
	return nil
}
