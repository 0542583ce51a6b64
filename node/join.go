package node

import (
	"context"
	"slices"

	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/protocols/membership"
)

func (c *Config) joinAddrs() []multiaddr.Multiaddr {
	if c.Join == nil {
		return c.JoinAlso
	}
	return append([]multiaddr.Multiaddr{c.Join}, c.JoinAlso...)
}

// fetchNetwork takes network.toml from a member. It saves the file as that peer
// wrote it, once it is known to be usable.
func (n *Node) fetchNetwork(ctx context.Context) error {
	members := n.cfg.joinAddrs()
	if n.cfg.hidden() {
		members = n.cfg.Sentries
	}
	joined, err := membership.Join(ctx, n.host, members...)
	if err != nil {
		return err
	}
	description := joined.Description
	network, err := parseNetwork("the "+networkName+" of "+joined.From.String(), description)
	if err != nil {
		return err
	}
	if err := n.home.prepareData(network.Name); err != nil {
		return err
	}
	// First, so that no crash leaves a private network's file in an open home.
	if err := n.keepSecrets(); err != nil {
		return err
	}
	if err := n.home.create(networkName, description, 0o644); err != nil {
		return err
	}
	n.network, n.description, n.joined = network, description, &joined
	n.policy.Expect(network.Bootstrap, nil)
	log.Infow("joined", "network", network.Name, "fingerprint", network.Fingerprint())
	return nil
}

// adoptValidators gives a node that has just joined the set in force, since
// network.toml has the set of the launch.
func (n *Node) adoptValidators() error {
	if n.joined == nil || len(n.joined.Validators) == 0 || slices.Equal(n.joined.Validators, n.network.Validators) {
		return nil
	}
	log.Infow("took the validator set in force, which has replaced that of "+networkName, "validators", len(n.joined.Validators))
	return n.identity.SetValidators(n.joined.Validators)
}
