package cometbft

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/cometbft/cometbft/consensus"
	"github.com/cometbft/cometbft/libs/log"
	cmtnode "github.com/cometbft/cometbft/node"
	"github.com/cometbft/cometbft/p2p"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/tasks"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/peerstore"
)

// DefaultHoldOff is the default of Config.HoldOff.
const DefaultHoldOff = 5 * time.Second

const closeTimeout = 10 * time.Second

// Config tunes an Adapter. The zero value is right for most chains.
type Config struct {
	// Pins name the nodes of validators whose signers cannot sign a binding. They
	// add to the pins of the Foggara node's network, and count while the key is in the set.
	Pins map[peerstore.Key]peer.ID
	// HoldOff is how long a peer that CometBFT stopped for an error is kept away.
	HoldOff time.Duration
	// PartsAfter is how long a validator is left to get a block by coded broadcast,
	// before it is sent parts. The default is half of timeout_propose.
	PartsAfter time.Duration
	// PartsOnly leaves this node's own proposals to CometBFT's part gossip.
	PartsOnly bool
	// Metrics are those that the node's MetricsProvider gave. With them, CometBFT's
	// count of peers and of their bytes includes Foggara's peers.
	Metrics *p2p.Metrics
}

// Stats counts what an Adapter has done, and the peers that it has now.
type Stats struct {
	// ChannelPeers are validators with a peering, and StreamPeers the others.
	ChannelPeers, StreamPeers int
	// BlocksSent and BlocksReceived went by coded broadcast.
	BlocksSent, BlocksReceived uint64
	// PartsSent counts the block parts that were sent to ChannelPeers all the same.
	PartsSent uint64
}

// Adapter joins one CometBFT node to one Foggara node.
type Adapter struct {
	peers  *peers
	blocks *blocks
	tasks  *tasks.Group
	close  func() error
}

// Attach puts a running CometBFT node on n. It takes n's validator set and its
// coded broadcast for itself. Close the Adapter, then stop comet, then close n.
func Attach(n *node.Node, comet *cmtnode.Node, cfg Config) (*Adapter, error) {
	sw, ok := comet.Switch().(*p2p.Switch)
	switch {
	case !ok:
		return nil, errors.New("CometBFT runs its own libp2p transport: set p2p.libp2p.enabled to false")
	case !comet.IsRunning():
		return nil, errors.New("the CometBFT node is not running: call its Start before Attach")
	case cfg.HoldOff < 0 || cfg.PartsAfter < 0:
		return nil, errors.New("HoldOff or PartsAfter is negative: use 0 for its default")
	}
	cfg.Pins = maps.Clone(cfg.Pins)
	cfg.HoldOff = cmp.Or(cfg.HoldOff, DefaultHoldOff)
	cfg.PartsAfter = cmp.Or(cfg.PartsAfter, comet.Config().Consensus.TimeoutPropose/2)
	cfg.Metrics = cmp.Or(cfg.Metrics, p2p.NopMetrics())

	// The RPC environment is the only public way to the consensus state and the state store.
	env, err := comet.ConfigureRPC()
	if err != nil {
		return nil, fmt.Errorf("cannot reach CometBFT's state: %w", err)
	}
	shared := &pair{node: n, comet: comet, sw: sw, cfg: cfg, log: comet.Logger.With("module", "foggara"), tasks: tasks.New(context.Background())}
	a := &Adapter{tasks: shared.tasks, blocks: newBlocks(shared, env.ConsensusState.(*consensus.State), env.PubKey)}
	a.peers = newPeers(shared, a.blocks)
	peerings, streams := &peerings{peers: a.peers}, newStreams(a.peers)
	a.close = sync.OnceValue(func() error {
		err := a.stopTasks()
		streams.close()
		peerings.close()
		return err
	})
	set := newValidatorSet(shared, env.StateStore, env.PubKey)
	// Channels come first: they refuse a second Attach before it has changed anything.
	for _, step := range []func() error{peerings.open, streams.open, set.update} {
		if err := step(); err != nil {
			return nil, errors.Join(err, a.close())
		}
	}
	a.tasks.Go(func(ctx context.Context) {
		select {
		case <-comet.Quit():
			a.tasks.Cancel()
		case <-ctx.Done():
		}
	})
	set.start()
	a.blocks.start()
	peerings.start()
	streams.start()
	return a, nil
}

// Stats returns the current counts.
func (a *Adapter) Stats() Stats {
	s := Stats{BlocksSent: a.blocks.sent.Load(), BlocksReceived: a.blocks.received.Load(), PartsSent: a.blocks.parts.Load()}
	s.ChannelPeers, s.StreamPeers = a.peers.count()
	return s
}

// Close takes Foggara's peers out of the switch, and leaves both nodes running.
// It fails if a reactor holds on to a message, as after a consensus failure.
func (a *Adapter) Close() error { return a.close() }

func (a *Adapter) stopTasks() error {
	stopped := make(chan struct{})
	go func() {
		a.tasks.Stop()
		close(stopped)
	}()
	select {
	case <-stopped:
		return nil
	case <-time.After(closeTimeout):
		return fmt.Errorf("a CometBFT reactor has not returned within %v", closeTimeout)
	}
}

// pair is what every part of an Adapter works with. It does not change.
type pair struct {
	node  *node.Node
	comet *cmtnode.Node
	sw    *p2p.Switch
	cfg   Config
	log   log.Logger
	tasks *tasks.Group
}
