package node

import (
	"context"
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/p2p/net/swarm"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/protocols/membership"
)

// fetchNetwork takes network.toml from the peer at Config.Join. That peer may
// start later, so it tries until ctx ends, unless waiting cannot help.
func (n *Node) fetchNetwork(ctx context.Context) error {
	last := "no answer from " + n.cfg.Join.String()
	for failures := 0; ; failures++ {
		description, err := membership.Fetch(ctx, n.host, n.cfg.Join)
		var step *membership.StepError
		switch {
		case err == nil:
			return n.adoptNetwork(description)
		case errors.As(err, &step) && step.Step == membership.StepPeerID,
			errors.Is(err, membership.ErrNoDescription), errors.Is(err, swarm.ErrNoTransport):
			return fmt.Errorf("cannot join: %w", err)
		case ctx.Err() == nil && err.Error() != last:
			last = err.Error()
			log.Warn("cannot join yet, still trying: ", last)
		}
		if !wait.Sleep(ctx, wait.Around(dial.Pause(failures, 0))) {
			return fmt.Errorf("cannot join (%s): %w", last, ctx.Err())
		}
	}
}

// adoptNetwork saves the file as the peer wrote it, once it is known to be usable.
func (n *Node) adoptNetwork(description []byte) error {
	network, err := parseNetwork("the "+networkName+" of "+n.cfg.Join.String(), description)
	if err != nil {
		return err
	}
	if err := n.home.prepareData(network.Name); err != nil {
		return err
	}
	if err := n.home.create(networkName, description, 0o644); err != nil {
		return err
	}
	n.network, n.description, n.joined = network, description, true
	log.Infow("joined", "network", network.Name, "fingerprint", network.Fingerprint())
	return nil
}
