package cometbft

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/cometbft/cometbft/p2p"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/errgroup"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/protocols/direct"
)

const (
	streamsHello = "cometbft/1/streams"
	// maxOpening bounds the peers that have said hello and still owe streams.
	maxOpening = 128
)

// streams makes a link to each member that has no peering with this node: one
// that is no validator, or is none in the other's set. The lower peer ID dials.
type streams struct {
	*peers
	listeners []net.Listener
	answers   bool

	openingMu sync.Mutex
	opening   map[peer.ID]*opening
}

// opening is a link whose streams are still arriving.
type opening struct {
	conns [classCount]net.Conn
	count class
	done  chan struct{} // closed when it is whole, or replaced
}

func newStreams(ps *peers) *streams { return &streams{peers: ps, opening: map[peer.ID]*opening{}} }

func (c class) options() []direct.Option {
	return []direct.Option{direct.WithLane(classes[c].lane), direct.WithWeight(classes[c].weight)}
}

func (s *streams) open() error {
	for c := range classCount {
		l, err := s.node.Direct().Listen(classes[c].name, append(c.options(), direct.ForMembers())...)
		if err != nil {
			return err
		}
		s.listeners = append(s.listeners, l)
	}
	err := s.answerHello(streamsHello, s.expect)
	s.answers = err == nil
	return err
}

func (s *streams) close() {
	if s.answers {
		s.node.Direct().RemoveHandler(streamsHello)
	}
	s.closeListeners()
}

func (s *streams) closeListeners() {
	for _, l := range s.listeners {
		_ = l.Close()
	}
}

func (s *streams) start() {
	context.AfterFunc(s.tasks.Context(), s.closeListeners)
	for c, l := range s.listeners {
		s.tasks.Go(func(context.Context) {
			for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
				s.arrived(conn.(*direct.Conn), class(c))
			}
		})
	}
	s.tasks.Go(s.watchMembers)
}

func (s *streams) watchMembers(ctx context.Context) {
	dialing := map[peer.ID]context.CancelFunc{}
	for e := range s.node.Membership().Watch(ctx) {
		if stop := dialing[e.Peer]; stop != nil {
			stop()
			delete(dialing, e.Peer)
		}
		if e.Up && s.node.ID() < e.Peer {
			ctx, stop := context.WithCancel(ctx)
			dialing[e.Peer] = stop
			s.tasks.Go(func(context.Context) { s.keep(ctx, e.Peer) })
		}
	}
}

// keep dials a member whenever it has no link, until ctx ends.
func (s *streams) keep(ctx context.Context, id peer.ID) {
	var backoff wait.Backoff
	var refused refusals
	for wait.Sleep(ctx, backoff.Next(firstRetry, slowestRetry)) {
		if s.refusal(id, false) != nil || s.hasPeering(id) {
			continue
		}
		began := time.Now()
		if err := s.dial(ctx, id); err != nil {
			refused.note(s.pair, id, err)
		} else if time.Since(began) > slowestRetry {
			backoff.Reset()
		}
	}
}

func (s *streams) hasPeering(id peer.ID) bool {
	entry, ok := s.node.Identity().View().LookupPeer(id)
	return ok && s.node.Broadcaster().IsValidatorReachable(entry.Key)
}

// dial opens a link, and serves it until it ends.
func (s *streams) dial(ctx context.Context, id peer.ID) error {
	info, err := s.hello(ctx, id, streamsHello)
	if err != nil {
		return err
	}
	var conns [classCount]net.Conn
	defer func() { reset(conns) }()
	var dials errgroup.Group
	for c := range classCount {
		dials.Go(func() (err error) {
			conns[c], err = s.node.Direct().DialPeer(ctx, id, classes[c].name, c.options()...)
			return err
		})
	}
	if err := dials.Wait(); err != nil {
		return err
	}
	s.serve(ctx, id, info, newStreamLink(conns, s.routes))
	return nil
}

// expect answers a hello: it waits for the peer's streams, and serves them.
func (s *streams) expect(id peer.ID, info p2p.DefaultNodeInfo) error {
	if err := s.refusal(id, false); err != nil {
		return err
	}
	s.openingMu.Lock()
	defer s.openingMu.Unlock()
	if old := s.opening[id]; old != nil {
		close(old.done)
	} else if len(s.opening) >= maxOpening && !s.node.Identity().IsValidator(id) {
		return errors.New("too many links are being opened")
	}
	o := &opening{done: make(chan struct{})}
	s.opening[id] = o
	s.tasks.Go(func(ctx context.Context) {
		select {
		case <-o.done:
		case <-ctx.Done():
		case <-time.After(helloTimeout):
		}
		s.openingMu.Lock()
		if s.opening[id] == o {
			delete(s.opening, id)
		}
		s.openingMu.Unlock()
		defer reset(o.conns)
		if o.count == classCount {
			s.serve(ctx, id, info, newStreamLink(o.conns, s.routes))
		}
	})
	return nil
}

func (s *streams) arrived(conn *direct.Conn, c class) {
	s.openingMu.Lock()
	defer s.openingMu.Unlock()
	o := s.opening[conn.Peer()]
	if o == nil || o.conns[c] != nil {
		conn.Reset()
		return
	}
	o.conns[c] = conn
	if o.count++; o.count == classCount {
		delete(s.opening, conn.Peer())
		close(o.done)
	}
}

func reset(conns [classCount]net.Conn) {
	for _, conn := range conns {
		if conn, ok := conn.(*direct.Conn); ok {
			conn.Reset()
		}
	}
}
