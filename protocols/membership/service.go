package membership

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	logging "github.com/ipfs/go-log/v2"
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"github.com/foggara/foggara/internal/statement"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/internal/tasks"
	"github.com/foggara/foggara/peerstore"
)

var log = logging.Logger("foggara/membership")

// ErrClosed is returned by Connect after Close.
var ErrClosed = errors.New("membership service is closed")

// Config holds a Service's settings.
type Config struct {
	// Description is this node's network.toml, served to any peer that asks.
	// If it is empty, nobody can join through this node.
	Description []byte
}

// Stats counts what a Service has done.
type Stats struct {
	// Offers counts the offers made to neighbours.
	Offers uint64
	// StatementsSent and StatementsReceived count the cards and bindings in deliveries.
	StatementsSent, StatementsReceived uint64
	// StatementsRejected counts those, and the cards in hellos, that were not valid here.
	StatementsRejected uint64
	// Refusals counts the connections closed for being of another network.
	Refusals uint64
}

// Service runs the membership protocols on a host. It is safe for concurrent use.
type Service struct {
	host        host.Host
	store       *peerstore.Store
	held        statement.Store
	description description
	notifiee    network.Notifiee
	tasks       *tasks.Group

	// Validators have a budget of their own, so strangers cannot delay them.
	validatorBudget, strangerBudget *budget
	fetches                         fetches
	refusalLog                      rate.Sometimes

	offers, sent, received, rejected, refused atomic.Uint64

	mu         sync.Mutex
	neighbours map[network.Conn]*neighbour
	members    map[peer.ID]int // connections that passed the check
	roster     roster
	refusals   *simplelru.LRU[peer.ID, refusal]
	waiters    map[peer.ID][]chan error // calls of Connect
	interest   statement.Interest
	generation uint64 // of interest, from 1
}

// New starts the service on h, whose key must be the store's node key. It
// checks the network on every connection, also those that h has already, keeps
// the addresses in this node's card current, and spreads statements.
func New(h host.Host, store *peerstore.Store, cfg Config) (*Service, error) {
	if h.ID() != store.ID() {
		return nil, fmt.Errorf("the host is %s and the store's node key is %s: give both the same key", h.ID(), store.ID())
	}
	if len(cfg.Description) > MaxDescriptionSize {
		return nil, fmt.Errorf("the network's description has %d bytes, and the most is %d", len(cfg.Description), MaxDescriptionSize)
	}
	refusals, err := simplelru.NewLRU[peer.ID, refusal](maxRefusals, nil)
	if err != nil {
		return nil, err
	}
	addrs, err := h.EventBus().Subscribe(new(event.EvtLocalAddressesUpdated))
	if err != nil {
		return nil, err
	}
	s := &Service{
		host:            h,
		store:           store,
		held:            statement.Of(store),
		description:     description{text: slices.Clone(cfg.Description)},
		validatorBudget: newBudget(),
		strangerBudget:  newBudget(),
		fetches:         fetches{pending: map[statement.ID]chan struct{}{}},
		refusalLog:      rate.Sometimes{First: 8, Interval: refusalLogGap},
		neighbours:      map[network.Conn]*neighbour{},
		members:         map[peer.ID]int{},
		refusals:        refusals,
		waiters:         map[peer.ID][]chan error{},
		generation:      1,
		tasks:           tasks.New(context.Background()),
	}
	store.SetAddrs(h.Addrs())
	s.tasks.Go(func(ctx context.Context) { s.followAddrs(ctx, addrs) })
	s.tasks.Go(s.spread)

	h.SetStreamHandler(helloProtocol, streams.Hello(s.gate(), maxHelloSize, answering(s, s.answerHello)))
	h.SetStreamHandler(statementsProtocol, streams.Hello(s.gate(), maxIDListSize, answering(s, s.answerOffer)))
	h.SetStreamHandler(joinProtocol, s.gate().Serve(s.answerJoin))
	s.notifiee = &network.NotifyBundle{
		ConnectedF: func(_ network.Network, conn network.Conn) {
			if conn.Stat().Direction != network.DirInbound {
				s.check(conn)
			}
		},
		DisconnectedF: func(_ network.Network, conn network.Conn) { s.forget(conn) },
	}
	h.Network().Notify(s.notifiee)
	// A peer that dialled before the handlers were set has given up, so here
	// the direction does not matter.
	for _, conn := range h.Network().Conns() {
		s.check(conn)
	}
	return s, nil
}

func (s *Service) followAddrs(ctx context.Context, sub event.Subscription) {
	defer sub.Close()
	for {
		select {
		case <-sub.Out():
			s.refreshAddrs()
		case <-ctx.Done():
			return
		}
	}
}

func (s *Service) refreshAddrs() {
	// A closing host has no listeners, which is nothing to announce.
	if addrs := s.host.Addrs(); len(addrs) > 0 || len(s.host.Network().ListenAddresses()) > 0 {
		s.store.SetAddrs(addrs)
	}
}

// Close stops the service and returns once its goroutines have ended. It
// closes neither the host, its connections nor the store.
func (s *Service) Close() error {
	s.mu.Lock()
	first := !s.tasks.Cancelled()
	s.tasks.Cancel()
	for _, n := range s.neighbours {
		s.drop(n)
	}
	s.mu.Unlock()
	if first {
		s.host.Network().StopNotify(s.notifiee)
		s.host.RemoveStreamHandler(helloProtocol)
		s.host.RemoveStreamHandler(statementsProtocol)
		s.host.RemoveStreamHandler(joinProtocol)
	}
	s.tasks.Stop()
	return nil
}

// Members returns, sorted, the connected peers that passed the network check.
func (s *Service) Members() []peer.ID {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.members))
}

// IsMember reports whether id is connected and passed the network check.
func (s *Service) IsMember(id peer.ID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.members[id] > 0
}

// Stats returns the counts since New.
func (s *Service) Stats() Stats {
	return Stats{
		Offers:             s.offers.Load(),
		StatementsSent:     s.sent.Load(),
		StatementsReceived: s.received.Load(),
		StatementsRejected: s.rejected.Load(),
		Refusals:           s.refused.Load(),
	}
}
