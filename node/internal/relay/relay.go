// Package relay connects nodes that cannot dial each other: a validator that hides
// behind sentries, and validators behind NAT.
//
// Such a node keeps a tunnel to each of its relays. Through them it has circuits,
// each of which is a whole libp2p connection with a handshake of its own, so a
// relay can neither read nor forge. It does see who talks to whom, and how much.
package relay

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"

	logging "github.com/ipfs/go-log/v2"
	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/routing"
	"github.com/libp2p/go-libp2p/p2p/net/conngater"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/internal/tasks"
	"github.com/foggara/foggara/peerstore"
)

// Streams that peers open here, each for as long as its circuit or tunnel lasts.
const (
	legsPerPeer     = 224
	strangerLegs    = 256
	tunnelsPerPeer  = 2 // one, and that of the process before
	strangerTunnels = 64
)

var log = logging.Logger("foggara/relay")

// Config is what a Service needs of the rest of its node.
type Config struct {
	Store   *peerstore.Store
	Members dial.Network
	Trusted func(peer.ID) bool
	// Routing may be nil.
	Routing routing.PeerRouting
	// FindsRelays lets the node look for relays if it is a validator behind NAT.
	FindsRelays bool
	// Flush waits for the messages that are on their way to a peer.
	Flush func(context.Context, peer.ID)
}

// Service is a node's part in relaying, in both roles. It is made before the host,
// which takes its Option.
type Service struct {
	hidden    bool
	enabled   bool // the host has this package's transport
	transport circuits
	sentries  sentries
	own       own
	served    served
	tasks     *tasks.Group

	// Set by Start.
	host       host.Host
	dialer     *dial.Dialer
	cfg        Config
	identified identified

	circuits         atomic.Int64
	refused, punched atomic.Uint64
}

// New returns the Service of a node that is hidden if it has sentries.
func New(sentries []multiaddr.Multiaddr) (*Service, error) {
	s := &Service{hidden: len(sentries) > 0, tasks: tasks.New(context.Background())}
	s.own.tunnels, s.served.tunnels = map[*tunnel][]multiaddr.Multiaddr{}, map[peer.ID]*tunnel{}
	s.identified = identified{news: make(chan struct{}, 1), byPeer: map[peer.ID]identity{}}
	_, _, err := s.sentries.replace(sentries)
	return s, err
}

// Hides reports whether the node reaches id only through a sentry.
func (s *Service) Hides(id peer.ID) bool { return s.hidden && !s.sentries.has(id) }

// Addrs returns the addresses that the node has by its tunnels.
func (s *Service) Addrs() []multiaddr.Multiaddr { return s.own.addrs() }

// Option adds the transport, and what hides a node. It comes after the options that
// set transports, a gater or a resolver. A host with libp2p's own relay client is
// left to that.
func (s *Service) Option(c *libp2p.Config) (err error) {
	if s.enabled = !c.Relay; !s.hidden {
		if !s.enabled {
			return nil
		}
		return c.Apply(s.transport.option())
	}
	if !s.enabled || c.EnableHolePunching || c.NATManager != nil || c.AddrsFactory != nil || c.EnableAutoNATv2 {
		return errors.New("a node with sentries takes no libp2p option for relays, NAT or its own addresses: they would show where it is")
	}
	if c.ConnectionGater == nil {
		if c.ConnectionGater, err = conngater.NewBasicConnectionGater(nil); err != nil {
			return err
		}
	}
	if c.MultiaddrResolver == nil {
		c.MultiaddrResolver = dial.DefaultResolver()
	}
	c.ConnectionGater, c.MultiaddrResolver = hidingGater{c.ConnectionGater, &s.sentries}, hidingResolver{c.MultiaddrResolver, &s.sentries}
	c.AddrsFactory = func([]multiaddr.Multiaddr) []multiaddr.Multiaddr { return s.Addrs() }
	return c.Apply(s.transport.option())
}

// Start serves on h, and opens the node's own tunnels.
func (s *Service) Start(h host.Host, cfg Config) error {
	s.host, s.dialer, s.cfg = h, dial.For(h), cfg
	if !s.enabled {
		return nil
	}
	events, err := h.EventBus().Subscribe([]any{new(event.EvtPeerIdentificationCompleted), new(event.EvtPeerConnectednessChanged)})
	if err != nil {
		return err
	}
	s.tasks.Go(func(ctx context.Context) { s.identified.follow(ctx, events) })
	s.transport.service.Store(s)
	if s.hidden {
		s.startSentries(slices.Collect(maps.Values(s.sentries.byID)))
		return nil
	}
	gate := func(perPeer, strangers int) *streams.Gate {
		return &streams.Gate{Tasks: s.tasks, Timeout: openTimeout, PerPeer: perPeer, Strangers: strangers, Trusted: cfg.Trusted}
	}
	h.SetStreamHandler(tunnelProtocol, streams.Hello(gate(tunnelsPerPeer, strangerTunnels), maxMessage, s.serveTunnel))
	h.SetStreamHandler(hopProtocol, gate(legsPerPeer, strangerLegs).Serve(s.serveHop))
	h.SetStreamHandler(stopProtocol, gate(legsPerPeer, strangerLegs).Serve(s.serveStop))
	h.Network().Notify(&network.NotifyBundle{ConnectedF: func(_ network.Network, conn network.Conn) {
		if dial.IsCircuit(conn.RemoteMultiaddr()) {
			s.tasks.Go(func(ctx context.Context) { s.punch(ctx, conn) })
		}
	}})
	if cfg.FindsRelays {
		s.tasks.Go(s.findRelays)
	}
	return nil
}

// Close ends every tunnel and every circuit that the node carries.
func (s *Service) Close() error {
	s.tasks.Stop()
	return nil
}

// Stats counts a node's part in relaying.
type Stats struct {
	// Relays is its own tunnels, and Served those that others keep to it.
	Relays, Served int
	// Circuits is those that it carries now, and Refused those that it did not open.
	Circuits int
	Refused  uint64
	// Replaced counts its own circuits that a direct connection has replaced.
	Replaced uint64
}

// Stats returns the current counts.
func (s *Service) Stats() Stats {
	s.served.mu.Lock()
	served := len(s.served.tunnels)
	s.served.mu.Unlock()
	return Stats{len(s.own.list()), served, int(s.circuits.Load()), s.refused.Load(), s.punched.Load()}
}
