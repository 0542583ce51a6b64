package cometbft

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cometbft/cometbft/crypto"
	cmtjson "github.com/cometbft/cometbft/libs/json"
	"github.com/cometbft/cometbft/privval"
	"github.com/cometbft/cometbft/state"
	"github.com/cometbft/cometbft/types"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/peerstore/keyfile"
)

// setInterval is how often the chain's set is read. No event tells of a state sync,
// and a late set costs little: until then a new validator is linked by streams.
const setInterval = time.Second

// Key returns a CometBFT validator's key as Foggara names it.
func Key(public crypto.PubKey) (peerstore.Key, error) {
	file, err := parseKey(public)
	if err != nil {
		return peerstore.Key{}, err
	}
	return file.Key, nil
}

// parseKey goes by way of CometBFT's key files, all of whose schemes keyfile knows.
func parseKey(key any) (*keyfile.File, error) {
	data, err := cmtjson.Marshal(key)
	if err != nil {
		return nil, err
	}
	return keyfile.Parse(data, "")
}

// validatorSet keeps the Foggara node's set equal to the chain's, and makes the
// node speak for its own validator.
type validatorSet struct {
	*pair
	states state.Store
	own    crypto.PubKey
	listed map[peerstore.Key]peerstore.Validator // in the network's file, which gives names and pins

	keys map[string]peerstore.Key // of the last set, by address; zero if Foggara refuses it
}

func newValidatorSet(p *pair, states state.Store, own crypto.PubKey) *validatorSet {
	v := &validatorSet{pair: p, states: states, own: own, listed: map[peerstore.Key]peerstore.Validator{}}
	for _, validator := range p.node.Network().Validators {
		v.listed[validator.Key] = validator
	}
	return v
}

func (v *validatorSet) start() {
	v.tasks.Go(func(ctx context.Context) {
		for last := ""; ; {
			if err := errors.Join(v.update(), v.claim()); err == nil {
				last = ""
			} else if err.Error() != last {
				last = err.Error()
				v.log.Error("Validators may be linked by streams only, without coded broadcast", "err", err)
			}
			if !wait.Sleep(ctx, setInterval) {
				return
			}
		}
	})
}

// update takes the validators of this height and of the next, so that a newcomer
// has its peerings when its turn comes.
func (v *validatorSet) update() error {
	chain, err := v.states.Load()
	if err != nil {
		return fmt.Errorf("cannot read the chain's validators: %w", err)
	}
	if chain.IsEmpty() || chain.NextValidators.IsNilOrEmpty() { // before a state sync
		return nil
	}
	set := v.convert(slices.Concat(chain.NextValidators.Validators, chain.Validators.Validators))
	if slices.Equal(set, v.node.Identity().Validators()) {
		return nil
	}
	return v.node.SetValidators(set)
}

// convert keeps the first of a repeated key.
func (v *validatorSet) convert(chain []*types.Validator) (set []peerstore.Validator) {
	keys := map[string]peerstore.Key{}
	for _, validator := range chain {
		address := string(validator.Address)
		if _, repeated := keys[address]; repeated {
			continue
		}
		key, seen := v.keys[address]
		if !seen {
			var err error
			if key, err = Key(validator.PubKey); err != nil {
				v.log.Error("A validator's key is left out of Foggara's set", "address", validator.Address, "err", err)
			}
		}
		if keys[address] = key; !key.IsZero() {
			set = append(set, peerstore.Validator{Key: key, Name: v.listed[key].Name, Peer: cmp.Or(v.cfg.Pins[key], v.listed[key].Peer), Weight: uint64(validator.VotingPower)})
		}
	}
	v.keys = keys
	return set
}

// claim acts once the node's key is in the set, since a full node has a key file too.
// It never takes back a key that has moved to another node.
func (v *validatorSet) claim() error {
	identity := v.node.Identity()
	key, view := v.keys[string(v.own.Address())], identity.View()
	entry, inSet := view.Lookup(key)
	switch self := view.Self(); {
	case !inSet:
		return nil
	case self.Key == key:
		return self.Err
	case entry.Pinned:
		return v.node.ClaimPin(key)
	}
	var signer *peerstore.PrivateKey
	if local, ok := v.comet.PrivValidator().(*privval.FilePV); ok {
		file, err := parseKey(local.Key)
		if err != nil {
			return err
		}
		signer = file.Private
	}
	if signer == nil {
		return fmt.Errorf("the signer of %s cannot sign a binding: pin that key to %s, or give the node a binding signed offline", key, v.node.ID())
	}
	binding := &peerstore.Binding{Network: identity.Network(), Peer: v.node.ID(), Serial: identity.NextSerial(key)}
	if err := binding.Sign(signer); err != nil {
		return err
	}
	return v.node.SetBinding(binding)
}
