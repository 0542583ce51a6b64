package direct

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	logging "github.com/ipfs/go-log/v2"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/core/routing"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/internal/tasks"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/direct/internal/pb"
	"github.com/foggara/foggara/protocols/flow"
	"github.com/foggara/foggara/protocols/membership"
)

var log = logging.Logger("foggara/direct")

const (
	streamProtocol  protocol.ID = "/foggara/direct/stream/1"
	requestProtocol protocol.ID = "/foggara/direct/request/1"
	pullProtocol    protocol.ID = "/foggara/direct/pull/1"

	maxHelloSize = 512

	dialTimeout = 15 * time.Second
	// stepTimeout bounds each step of opening a stream, and the writing of a reply.
	stepTimeout = 10 * time.Second
	// flushTimeout is how long Close lets closed streams send what they hold.
	flushTimeout = 2 * time.Second
)

// Config holds a Service's settings. The zero value works.
type Config struct {
	// Pacer is shared with the other protocols of the host. Nil makes one.
	Pacer *flow.Pacer
	// Budget bounds what streams and requests hold. Nil is no bound.
	Budget *flow.Budget
	// Routing finds a peer whose addresses are not known. It may be nil.
	Routing routing.PeerRouting
	// Conn, if set, returns the connection to use for a validator, or nil for any.
	// Give it the Conn of a broadcast.Service on the host, which closes the others.
	Conn func(peerstore.Key) network.Conn
}

// Service runs streams and requests on a host. It is safe for concurrent use.
type Service struct {
	host    host.Host
	store   *peerstore.Store
	members *membership.Service
	cfg     Config
	dialer  *dial.Dialer
	tasks   *tasks.Group

	listeners names[*listener]
	handlers  names[*handler]
	offers    offers
	callers   callers
	load      load
	counts    counts

	mu    sync.Mutex
	conns map[*Conn]struct{}
	ended wait.Change // a Conn has left conns
}

// New starts the service on h, on which members runs with the same store.
func New(h host.Host, store *peerstore.Store, members *membership.Service, cfg Config) (*Service, error) {
	if h.ID() != store.ID() {
		return nil, fmt.Errorf("the host is %s and the store's node key is %s: give both the same key", h.ID(), store.ID())
	}
	if cfg.Pacer == nil {
		cfg.Pacer = flow.NewPacer()
	}
	s := &Service{
		host: h, store: store, members: members, cfg: cfg,
		dialer: dial.For(h).WithRouting(cfg.Routing), tasks: tasks.New(context.Background()), conns: map[*Conn]struct{}{},
	}
	s.tasks.Go(s.followSet)
	s.serve(streamProtocol, func(l limits) network.StreamHandler {
		return streams.Hello(s.gate(l.streams, l.allStreams), maxHelloSize, s.answerOpen)
	})
	s.serve(requestProtocol, func(l limits) network.StreamHandler { return s.gate(l.requests, 0).Serve(s.answerRequests) })
	h.SetStreamHandler(pullProtocol, streams.Hello(s.gate(validatorLimits.streams+validatorLimits.requests, 0), maxHelloSize, s.offers.answerPull))
	return s, nil
}

func (s *Service) gate(perPeer, all int) *streams.Gate {
	return &streams.Gate{Tasks: s.tasks, Timeout: stepTimeout, PerPeer: perPeer, Strangers: all, Refused: &s.counts.refused[pb.Status_STATUS_BUSY]}
}

// serve gives validators a handler of their own, so that nobody else can take their places.
func (s *Service) serve(id protocol.ID, handler func(limits) network.StreamHandler) {
	validators, others := handler(validatorLimits), handler(memberLimits)
	s.host.SetStreamHandler(id, func(stream network.Stream) {
		if s.isValidator(stream.Conn().RemotePeer()) {
			validators(stream)
		} else {
			others(stream)
		}
	})
}

// followSet cuts each stream that rests on a key which its peer no longer speaks for.
func (s *Service) followSet(ctx context.Context) {
	for {
		changed := s.store.View().Changed()
		for _, c := range s.open() {
			s.checkKey(c)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

func (s *Service) checkKey(c *Conn) {
	if c.byKey && s.addr(c.remote.Peer, "").Key != c.remote.Key {
		c.cancel(fmt.Errorf("%w: its peer no longer speaks for %s", ErrReset, c.remote.Key.Short()))
	}
}

func (s *Service) open() []*Conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.conns))
}

// run owns c until it has ended.
func (s *Service) run(ctx context.Context, c *Conn) {
	s.checkKey(c) // followSet may have looked just before c was listed
	c.run(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
	s.ended.Notify()
}

// list makes c known before its user has it, so that Close can wait for it.
func (s *Service) list(c *Conn) {
	s.counts.streams.Add(1)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conns[c] = struct{}{}
}

// call runs work as a task, under a context that Close ends too.
func call[T any](ctx context.Context, s *Service, work func(context.Context) (T, error)) (none T, err error) {
	if err := ctx.Err(); err != nil {
		return none, err
	}
	if !s.tasks.Enter() {
		return none, ErrClosed
	}
	defer s.tasks.Exit()
	inner, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.tasks.Context(), cancel)()
	result, err := work(inner)
	switch {
	case err == nil:
		return result, nil
	case s.tasks.Cancelled():
		return none, ErrClosed
	case ctx.Err() != nil:
		return none, ctx.Err()
	}
	return none, err
}

// Close lets closed streams send what they hold for a short time, cuts all
// others, cancels the handlers, and returns once those have ended. It closes
// neither the host nor the store.
func (s *Service) Close() error {
	if !s.tasks.Cancelled() {
		for _, id := range []protocol.ID{streamProtocol, requestProtocol} {
			s.host.RemoveStreamHandler(id)
		}
		s.flush()
		s.host.RemoveStreamHandler(pullProtocol)
	}
	s.tasks.Stop()
	s.callers.close()
	return nil
}

func (s *Service) flush() {
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.ended.Until(ctx, &s.mu, func() bool { return !slices.ContainsFunc(slices.Collect(maps.Keys(s.conns)), (*Conn).closed) })
}
