package testnet

import (
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/simlink"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/cascade"
)

const networkName = "testnet"

// BootstrapNodes is how many of the first nodes that are not hidden every node dials at its start.
// One of them must run for a new node to find the others.
const BootstrapNodes = 4

// Names returns the names of a testnet's nodes: v0, v1, ... and then f0, f1, ...
func Names(validators, followers int) []string {
	var names []string
	for i := range min(validators, MaxNodes) {
		names = append(names, fmt.Sprint("v", i))
	}
	for i := range min(followers, MaxNodes) {
		names = append(names, fmt.Sprint("f", i))
	}
	return names
}

// generate makes members with new keys and bindings.
func generate(cfg Config) ([]*Member, error) {
	validators, followers := cfg.Validators, cfg.Followers
	if validators < 1 || followers < 0 || followers > MaxNodes-validators {
		return nil, fmt.Errorf("%d validators and %d followers: ask for at least one validator, and at most %d nodes", validators, followers, MaxNodes)
	}
	var members []*Member
	for i, name := range Names(validators, followers) {
		m, err := newMember(name)
		if err != nil {
			return nil, err
		}
		members = append(members, m)
		if i >= validators {
			continue
		}
		if m.private, err = peerstore.GenerateKey(peerstore.Ed25519); err != nil {
			return nil, err
		}
		m.key = m.private.Key()
		if m.binding, err = peerstore.Bind(m.private, networkName, m.id); err != nil {
			return nil, err
		}
	}
	return addSentries(members, cfg.Sentries, cfg.Hidden)
}

func newMember(name string) (m *Member, err error) {
	m = &Member{name: name}
	if m.nodeKey, _, err = crypto.GenerateKeyPair(crypto.Ed25519, 0); err == nil {
		m.id, err = peer.IDFromPrivateKey(m.nodeKey)
	}
	return m, err
}

// newNetwork describes the members' network, but for its bootstrap addresses.
func newNetwork(members []*Member, set []string) (*node.Network, error) {
	if set == nil {
		for _, m := range members {
			if !m.key.IsZero() {
				set = append(set, m.name)
			}
		}
	}
	validators, err := validatorSet(members, set)
	log := cascade.LogConfig{Name: LogName, Writers: []peer.ID{members[0].id}}
	return &node.Network{Name: networkName, Validators: validators, Logs: []cascade.LogConfig{log}}, err
}

func validatorSet(all []*Member, names []string) ([]peerstore.Validator, error) {
	if len(names) == 0 {
		return nil, errors.New("the validator set is empty: name at least one validator")
	}
	members, err := find(all, names)
	if err != nil {
		return nil, err
	}
	var set []peerstore.Validator
	for _, m := range members {
		if m.key.IsZero() {
			return nil, fmt.Errorf("%s has no validator key: name only validators", m.name)
		}
		set = append(set, peerstore.Validator{Key: m.key, Name: m.name})
	}
	return set, peerstore.CheckValidators(set)
}

// prepare returns the members that cfg asks for, ready to start.
func prepare(cfg Config) (members []*Member, network *node.Network, err error) {
	if cfg.Dir != "" {
		members, network, err = openHomes(cfg)
	} else {
		members, network, err = inMemory(cfg)
	}
	if err != nil {
		return nil, nil, err
	}
	for i, m := range members {
		m.ip, m.busy = simlink.Addr(i), make(chan struct{}, 1)
		if !cfg.Loopback {
			m.listen = simlink.ListenAddr(m.ip, simlink.Port)
		}
	}
	if cfg.Dir != "" && cfg.Loopback {
		return members, nil, nil
	}
	network.Bootstrap = nil
	for _, m := range bootstrapMembers(members) {
		network.Bootstrap = append(network.Bootstrap, m.Addr())
	}
	return members, network, nil
}

func inMemory(cfg Config) ([]*Member, *node.Network, error) {
	members, err := generate(cfg)
	if err != nil {
		return nil, nil, err
	}
	if cfg.Loopback {
		places, err := assign(nil, len(members))
		if err != nil {
			return nil, nil, err
		}
		for i, p := range places {
			members[i].listen = p.addrs(p.bind)[0]
		}
	}
	network, err := newNetwork(members, cfg.Set)
	return members, network, err
}
