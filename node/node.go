package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/routing"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/secret"
	"github.com/foggara/foggara/internal/tasks"
	"github.com/foggara/foggara/node/internal/bans"
	"github.com/foggara/foggara/node/internal/limits"
	"github.com/foggara/foggara/node/internal/prefertcp"
	"github.com/foggara/foggara/node/internal/relay"
	"github.com/foggara/foggara/node/internal/traffic"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/protocols/cascade"
	"github.com/foggara/foggara/protocols/coded"
	"github.com/foggara/foggara/protocols/direct"
	"github.com/foggara/foggara/protocols/gossip"
	"github.com/foggara/foggara/protocols/heads"
	"github.com/foggara/foggara/protocols/membership"
)

// Node is a running node. It is safe for concurrent use. What its methods return
// belongs to it: close the Node, not its parts.
type Node struct {
	cfg         Config
	home        *Home
	lock        *homeLock // nil without a home
	network     *Network
	description []byte // network.toml, as served to joiners
	joined      *membership.Joined

	limits      *limits.Manager
	guard       *secret.Guard // nil in an open network
	policy      *dial.Policy
	withholds   bool      // the policy chooses which addresses are published
	host        host.Host // with the policy attached
	relay       *relay.Service
	toTCP       prefertcp.Mover
	routing     routing.PeerRouting // nil without the DHT
	plainHost   host.Host
	identity    *peerstore.Store
	membership  *membership.Service
	pubsub      *pubsub.PubSub
	penalised   atomic.Int64 // peers whose score in pubsub is below zero
	gossip      *gossip.Service
	heads       *heads.Service
	logs        *cascade.Service
	broadcaster *broadcast.Service
	coded       *coded.Service
	direct      *direct.Service
	httpAddr    net.Addr

	bans     *bans.List
	keeper   *dial.Keeper
	traffic  traffic.Counter
	registry *prometheus.Registry // of the HTTP listener, or nil

	// cfg, network and description stay as they were at the start. Use inForce
	// for what Reload can change.
	given         settings // what wins over config.toml
	settings      *settings
	reloaded      atomic.Pointer[inForce]
	reloading     sync.Mutex // guards the next two
	closing       bool
	bootstrapping replaceable

	warnings warnings

	closers   []func() error // run last to first
	closeOnce sync.Once
	closeErr  error
	failure   error // why New is closing it
}

// New starts a node, and returns once it listens and serves. It waits for no
// peer, except that a node with only Config.Join keeps asking that peer for the
// network until ctx ends. After New, ctx has no effect. If it fails, the home
// has gained no file.
func New(ctx context.Context, cfg Config) (*Node, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := cfg.check(); err != nil {
		return nil, err
	}
	n := &Node{cfg: cfg, given: givenSettings(cfg)}
	if err := n.start(ctx); err != nil {
		// A node that was interrupted keeps its key: its ID may have been handed out.
		if n.failure = err; ctx.Err() != nil {
			n.failure = nil
		}
		_ = n.Close()
		return nil, err
	}
	if n.lock != nil {
		n.warnings.setError(formatName, "cannot record the home's files: ", n.home.recordHeld(false))
		n.spawn(n.upkeep)
	}
	log.Infow("started", "peer", n.ID(), "network", n.network.Name)
	return n, nil
}

// ID returns the node's peer ID.
func (n *Node) ID() peer.ID { return n.home.id }

// Network returns a copy of the network as it was at the start, or at the last
// Reload. Identity has the current validator set.
func (n *Node) Network() *Network { return n.inForce().network.clone() }

// Joined reports whether New took the network from the peer at Config.Join. If
// so, show its Fingerprint, since only that peer vouches for it. The node also took
// that peer's validator set in force, which Identity has.
func (n *Node) Joined() bool { return n.joined != nil }

// Host returns the libp2p host, on which an application may run its own protocols.
func (n *Node) Host() host.Host { return n.plainHost }

// PubSub returns the gossipsub instance that carries heads. Other topics may share it.
func (n *Node) PubSub() *pubsub.PubSub { return n.pubsub }

// Identity returns the registry of validators and their peers.
func (n *Node) Identity() *peerstore.Store { return n.identity }

// Membership returns the service that knows which peers are on this network.
func (n *Node) Membership() *membership.Service { return n.membership }

// Broadcaster returns the service that sends and receives validators' messages.
func (n *Node) Broadcaster() *broadcast.Service { return n.broadcaster }

// Heads returns the service that gossips heads.
func (n *Node) Heads() *heads.Service { return n.heads }

// Logs returns the service that writes, follows and feeds logs.
func (n *Node) Logs() *cascade.Service { return n.logs }

// SetValidators replaces the validator set, on this node only. With a home, the
// replacement survives a restart.
func (n *Node) SetValidators(set []peerstore.Validator) error { return n.identity.SetValidators(set) }

// Close flushes queued messages for a bounded time, stops everything, and frees
// the home. Further calls return the first one's result.
func (n *Node) Close() error {
	n.closeOnce.Do(func() {
		n.reloading.Lock()
		n.closing = true
		n.reloading.Unlock()
		var errs []error
		for _, closePart := range slices.Backward(n.closers) {
			errs = append(errs, closePart())
		}
		if n.lock != nil {
			if n.failure == nil && n.identity != nil {
				_ = n.home.recordHeld(false) // a full disk has been warned of
			}
			errs = append(errs, n.lock.release(n.failure))
		}
		_ = stderrLog.Sync()
		if err := errors.Join(errs...); err != nil {
			n.closeErr = fmt.Errorf("closing the node: %w", err)
		}
	})
	return n.closeErr
}

// onClose is for use during New only.
func (n *Node) onClose(closePart func() error) { n.closers = append(n.closers, closePart) }

// spawn runs tasks until Close comes to them: after what was started later, and
// before what was started earlier.
func (n *Node) spawn(work ...func(context.Context)) {
	group := tasks.New(context.Background())
	for _, task := range work {
		group.Go(task)
	}
	n.onClose(func() error { group.Stop(); return nil })
}
