// Package testnet runs many real nodes in one process, and breaks the network
// between them.
//
// The nodes speak real QUIC. By default it travels over in-memory links, so a
// whole network runs inside testing/synctest, where a timeout costs no wall
// time. With [Config.Loopback] they listen on 127.0.0.1, and other processes
// can join. Links and faults work the same either way.
//
// Virtual time charges nothing for CPU or disk, and no two runs are exactly
// alike. The nodes do not listen on TCP.
package testnet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/foggara/foggara/internal/simlink"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/peerstore"
)

// LogName is the log that every testnet has. v0 writes it and all others follow.
const LogName = "sample"

// MaxNodes bounds a testnet. A full mesh of 100 validators in one process
// already needs about a gigabyte.
const MaxNodes = 1000

// Errors of this package, for errors.Is.
var (
	// ErrUnknownNode means that no member has the given name.
	ErrUnknownNode = errors.New("unknown node")
	// ErrClosed means that the testnet has been closed.
	ErrClosed = errors.New("the testnet is closed")
)

// Config describes a testnet.
type Config struct {
	// Validators are named v0, v1, ... and Followers f0, f1, ... If Dir already
	// holds a testnet, both may be zero.
	Validators, Followers int
	// Set names the validators in the first validator set. The others have
	// keys and bindings, and wait for [Net.SetValidators]. Nil is all of them,
	// and a Dir that is reused keeps its own.
	Set []string
	// Sentries hides each validator in Hidden, or every one if that is nil, behind
	// so many more nodes; see [SentryNames]. A Dir that is reused keeps its own.
	Sentries int
	Hidden   []string
	// Weights gives validators, by name, their weight in every set. If there
	// are any, the others weigh 1.
	Weights map[string]uint64
	// Dir holds a home for each node, as [Init] writes them, and is reused if
	// it has them. Empty keeps all in memory, and a node restarts with no data.
	Dir string
	// Loopback gives each node a real UDP port. It does not work under synctest.
	Loopback bool
	// Control serves each node's control socket in its home. It needs Dir, and
	// does not work under synctest.
	Control bool

	// Link lies between every two nodes, in each direction.
	Link Link
	// Bandwidth limits each node's uplink and downlink, in bit/s. Zero is
	// 1 Gbit/s on a simulated link, and no limit on plain loopback.
	Bandwidth int
	// Seed fixes each link's sequence of loss and jitter draws, and nothing else.
	Seed uint64

	// Configure, if set, may change a node's configuration before each start,
	// its own copy of the network included. It can be called for several nodes
	// at once.
	Configure func(name string, cfg *node.Config)
}

// Net is a testnet. It is safe for concurrent use.
type Net struct {
	cfg     Config
	links   *simlink.Net
	members []*Member
	// network is nil where each home's network.toml has the right addresses.
	network *node.Network

	mu      sync.Mutex // guards the rest, and each member's run
	closed  bool
	set     []peerstore.Validator // nil until SetValidators
	engines []Engine
}

// Start makes a testnet, starts every node, and waits as [Net.Wait] does. ctx
// bounds only this call. Under synctest, call it and Close inside the bubble.
func Start(ctx context.Context, cfg Config) (*Net, error) {
	n, err := New(cfg)
	if err != nil {
		return nil, err
	}
	if err = n.Start(ctx); err == nil {
		err = n.Wait(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

// New makes a testnet with no node running yet, so that links can be set first
// or some nodes left to join later. See [Net.Start].
func New(cfg Config) (*Net, error) {
	if cfg.Control && cfg.Dir == "" {
		return nil, errors.New("control sockets live in homes: set Config.Dir")
	}
	if err := errors.Join(cfg.Link.check(), checkBandwidth(cfg.Bandwidth)); err != nil {
		return nil, err
	}
	members, network, err := prepare(cfg)
	if err != nil {
		return nil, err
	}
	if _, err := find(members, slices.Collect(maps.Keys(cfg.Weights))); err != nil {
		return nil, err
	}
	n := &Net{cfg: cfg, members: members, network: network, links: simlink.New(simlink.Config{
		Link:      simlink.Link(cfg.Link),
		Bandwidth: cfg.Bandwidth,
		Burst:     2 * time.Millisecond,
		Seed:      cfg.Seed,
	})}
	for _, m := range members {
		m.net = n
	}
	return n, nil
}

// Members returns the validators, the followers and then the sentries, running or not.
func (n *Net) Members() []*Member { return slices.Clone(n.members) }

// Member returns the member of that name, or nil.
func (n *Net) Member(name string) *Member {
	if i := slices.IndexFunc(n.members, func(m *Member) bool { return m.name == name }); i >= 0 {
		return n.members[i]
	}
	return nil
}

// Node returns the running node of that name, or nil.
func (n *Net) Node(name string) *node.Node {
	if m := n.Member(name); m != nil {
		return m.Node()
	}
	return nil
}

// Start starts the named nodes, or all if none is named, unless they run. It
// does not wait for them to connect.
func (n *Net) Start(ctx context.Context, names ...string) error {
	if len(names) == 0 {
		names = n.names()
	}
	return n.each(names, func(m *Member) error { return m.start(ctx) })
}

// Wait returns once the running validators of the set all reach each other,
// and every running node has a feeder for the log. The second part is left out
// while the log's writer is down. If ctx ends, the error says what was missing.
// If the testnet closes, it is [ErrClosed].
func (n *Net) Wait(ctx context.Context) error {
	poll := time.NewTicker(20 * time.Millisecond)
	defer poll.Stop()
	for {
		missing := n.missing()
		if n.isClosed() {
			return ErrClosed
		}
		if missing == "" {
			return nil
		}
		select {
		case <-poll.C:
		case <-ctx.Done():
			return fmt.Errorf("%s: %w", missing, ctx.Err())
		}
	}
}

func (n *Net) missing() string {
	for _, m := range n.members {
		running := m.Node()
		if running == nil {
			continue
		}
		if set := running.Broadcaster().Targets(); slices.Contains(set, m.key) {
			for _, other := range n.members {
				if other != m && other.Node() != nil && slices.Contains(set, other.key) && !running.Broadcaster().IsValidatorReachable(other.key) {
					return m.name + " does not reach " + other.name
				}
			}
		}
		if log, err := running.Logs().Log(LogName); err == nil {
			status := log.Status()
			writerRuns := slices.ContainsFunc(n.members, func(w *Member) bool { return w.id == status.Writer && w.Node() != nil })
			if writerRuns && status.Writer != m.id && status.Feeder == "" {
				return m.name + " has no feeder"
			}
		}
	}
	return ""
}

// SetValidators replaces the validator set on every node, and on any that starts later.
func (n *Net) SetValidators(names ...string) error {
	set, err := validatorSet(n.members, names)
	if err != nil {
		return err
	}
	n.mu.Lock()
	n.set = n.weigh(set)
	n.mu.Unlock()
	return n.each(n.names(), func(m *Member) error {
		if running := m.Node(); running != nil {
			return m.applySet(running)
		}
		return nil
	})
}

func (n *Net) weigh(set []peerstore.Validator) []peerstore.Validator {
	if len(n.cfg.Weights) > 0 {
		for i, v := range set {
			set[i].Weight = max(1, n.cfg.Weights[v.Name])
		}
	}
	return set
}

// Close stops every node, and returns when all goroutines have ended. It
// leaves Dir as it is.
func (n *Net) Close() error {
	n.mu.Lock()
	n.closed = true
	n.mu.Unlock()
	return errors.Join(n.each(n.names(), (*Member).stop), n.links.Close())
}

func (n *Net) isClosed() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.closed
}

func (n *Net) names() []string {
	names := make([]string, len(n.members))
	for i, m := range n.members {
		names[i] = m.name
	}
	return names
}

// each runs f on the named members at once, with no other change to them under
// way, and returns the first error. It does nothing if a name is unknown.
func (n *Net) each(names []string, f func(*Member) error) error {
	members, err := find(n.members, names)
	if err != nil {
		return err
	}
	var changes errgroup.Group
	for _, m := range members {
		changes.Go(func() error {
			m.busy <- struct{}{}
			defer func() { <-m.busy }()
			if err := f(m); err != nil {
				return fmt.Errorf("%s: %w", m.name, err)
			}
			return nil
		})
	}
	return changes.Wait()
}

func find(all []*Member, names []string) ([]*Member, error) {
	members := make([]*Member, len(names))
	for i, name := range names {
		at := slices.IndexFunc(all, func(m *Member) bool { return m.name == name })
		if at < 0 {
			return nil, fmt.Errorf("%w %q: use a name from %s to %s", ErrUnknownNode, name, all[0].name, all[len(all)-1].name)
		}
		members[i] = all[at]
	}
	return members, nil
}
