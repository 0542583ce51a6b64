package testnet

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/tasks"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/peerstore"
)

// Member is one node's place in a testnet. It outlives crashes and restarts.
type Member struct {
	net     *Net
	name    string
	id      peer.ID
	key     peerstore.Key
	private *peerstore.PrivateKey
	home    string
	ip      netip.Addr // what links and faults know it as
	listen  multiaddr.Multiaddr

	sentries []*Member // of a hidden validator
	serves   *Member   // of a sentry

	// A member without a home holds what the home would.
	nodeKey crypto.PrivKey
	binding *peerstore.Binding

	// busy is held across a start or stop. It is a channel, since waiting for
	// a mutex would freeze virtual time.
	busy chan struct{}
	run  *run
}

// run is one life of a member, from start to stop.
type run struct {
	node    *node.Node
	engines *tasks.Group
}

// Name returns v0, v1, ... for a validator and f0, f1, ... for a follower.
func (m *Member) Name() string { return m.name }

// ID returns the node's peer ID.
func (m *Member) ID() peer.ID { return m.id }

// Key returns the validator's key, or the zero key for a follower.
func (m *Member) Key() peerstore.Key { return m.key }

// Signer returns the validator's private key, for an engine to sign votes with.
// It is nil for a follower, and if the key file has been taken from the home.
func (m *Member) Signer() peerstore.Signer {
	if m.private == nil {
		return nil
	}
	return m.private
}

// Home returns the node's home directory, or "" if it lives in memory.
func (m *Member) Home() string { return m.home }

// Addr returns where the node listens, ending in /p2p/ID. That of a hidden
// validator leads through its first sentry.
func (m *Member) Addr() multiaddr.Multiaddr {
	if m.sentries != nil {
		return through(m.sentries[0].Addr(), m.id)
	}
	return withID(m.listen, m.id)
}

// Node returns the running node, or nil while it is down. A restart makes a new one.
func (m *Member) Node() *node.Node {
	m.net.mu.Lock()
	defer m.net.mu.Unlock()
	if m.run == nil {
		return nil
	}
	return m.run.node
}

// Traffic counts a member's UDP traffic over all its runs.
type Traffic struct {
	// SentBytes and ReceivedBytes are UDP payload.
	SentBytes, ReceivedBytes uint64
	// LostPackets counts the member's packets that Link.Loss took.
	LostPackets uint64
	// CutPackets counts the member's packets that a partition or cut stopped.
	CutPackets uint64
}

// Traffic returns the member's traffic so far.
func (m *Member) Traffic() Traffic { return Traffic(m.net.links.Stats(m.ip)) }

// Engine is an application on one node. ctx ends when the node crashes or the
// testnet closes, and both wait for it to return, so it must not call them.
type Engine func(ctx context.Context, m *Member, n *node.Node)

// Go runs engine in a goroutine on every running node, and again each time a
// node starts.
func (n *Net) Go(engine Engine) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.engines = append(n.engines, engine)
	for _, m := range n.members {
		if m.run != nil {
			m.launch(engine)
		}
	}
}

func (m *Member) launch(engine Engine) {
	r := m.run
	r.engines.Go(func(ctx context.Context) { engine(ctx, m, r.node) })
}

func (m *Member) start(ctx context.Context) error {
	n := m.net
	if n.isClosed() {
		return ErrClosed
	}
	if m.Node() != nil {
		return nil
	}

	network, err := m.network()
	if err != nil {
		return err
	}
	n.weigh(network.Validators)
	route := n.links.Option
	if n.cfg.Loopback {
		route = n.links.LoopbackOption
	}
	cfg := node.Config{
		Home:     m.home,
		Network:  network,
		NodeKey:  m.nodeKey,
		Binding:  m.binding,
		Listen:   []multiaddr.Multiaddr{m.listen},
		Announce: []multiaddr.Multiaddr{m.listen},
		Sentries: m.sentryAddrs(),
		Serve:    m.served(),
		Libp2p:   []libp2p.Option{route(m.ip)},
		Control:  n.cfg.Control,
	}
	if n.cfg.Configure != nil {
		n.cfg.Configure(m.name, &cfg)
	}
	started, err := node.New(ctx, cfg)
	if err != nil {
		return err
	}
	if err := m.applySet(started); err != nil {
		return errors.Join(err, started.Close())
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	m.run = &run{node: started, engines: tasks.New(context.Background())}
	for _, engine := range n.engines {
		m.launch(engine)
	}
	return nil
}

// network returns a copy for one start, which Config.Configure may change.
func (m *Member) network() (*node.Network, error) {
	if m.net.network == nil {
		home, err := node.OpenHome(m.home)
		if err != nil {
			return nil, err
		}
		return home.Network()
	}
	c := *m.net.network
	c.Bootstrap, c.Validators, c.Logs = slices.Clone(c.Bootstrap), slices.Clone(c.Validators), slices.Clone(c.Logs)
	for i, l := range c.Logs {
		c.Logs[i].Writers, c.Logs[i].Retired = slices.Clone(l.Writers), slices.Clone(l.Retired)
	}
	return &c, nil
}

func (m *Member) applySet(running *node.Node) error {
	m.net.mu.Lock()
	set := m.net.set
	m.net.mu.Unlock()
	if set == nil {
		return nil
	}
	return running.SetValidators(set)
}

func (m *Member) stop() error {
	m.net.mu.Lock()
	r := m.run
	m.run = nil
	m.net.mu.Unlock()
	if r == nil {
		return nil
	}
	r.engines.Stop()
	// Without connections, Close has no queue to wait for.
	return errors.Join(r.node.Host().Network().Close(), r.node.Close())
}
