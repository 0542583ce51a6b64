package broadcast

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/foggara/foggara/peerstore"
)

const (
	peeringProtocol protocol.ID = "/foggara/peering/1"
	laneProtocol    protocol.ID = "/foggara/lane/1"
)

// Service keeps a peering with every validator of the store's set, and sends
// and receives over them. It is safe for concurrent use.
type Service struct {
	host     host.Host
	store    *peerstore.Store
	cfg      Config
	instance uint64

	ctx      context.Context
	cancel   context.CancelFunc
	workers  sync.WaitGroup
	closing  atomic.Bool
	closeOne sync.Once
	closed   chan struct{}
	notifiee network.NotifyBundle

	table     atomic.Pointer[table]
	inboxes   *inboxes
	drops     drops
	admission admission

	// mu guards what follows, and the mutable fields of links and peerings. It
	// is never held across I/O, and a send takes it only after the store has changed.
	mu          sync.Mutex
	byPeer      map[peer.ID]*link
	peerings    uint64 // the last peering number
	watchers    map[*Watcher]struct{}
	liveChanged chan struct{} // closed when a peering or the set changes; nil if nobody waits
	duplicateAt time.Time     // when a peer last reported a second instance of this node
	unlogged    []func()      // lines for the log; the first is being written
}

var _ Broadcaster = (*Service)(nil)

// New starts a Service on h, whose key must be the store's node key. It dials
// validators at the addresses on their cards and in h's peerstore, and protects
// them from h's connection manager. Something else, usually package membership,
// brings their cards to store.
func New(h host.Host, store *peerstore.Store, cfg Config) (*Service, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	if h.ID() != store.ID() {
		return nil, fmt.Errorf("the host is %s and the store's node key is %s: give both the same key", h.ID(), store.ID())
	}
	s := &Service{
		host:      h,
		store:     store,
		cfg:       cfg,
		instance:  rand.Uint64(),
		closed:    make(chan struct{}),
		admission: newAdmission(),
		watchers:  map[*Watcher]struct{}{},
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.inboxes = newInboxes(cfg, s.ctx.Done())
	s.table.Store(&table{})
	s.notifiee.ConnectedF = s.connected
	h.Network().Notify(&s.notifiee)
	h.SetStreamHandler(peeringProtocol, s.handler(s.answerHello))
	h.SetStreamHandler(laneProtocol, s.handler(s.acceptLane))
	s.workers.Go(s.followSet)
	return s, nil
}

// Close waits up to Config.FlushTimeout for queued messages to arrive, ends
// every peering, and returns when all goroutines have ended. The host and the
// store stay open.
func (s *Service) Close() error {
	s.closeOne.Do(func() {
		s.closing.Store(true)
		s.flush()
		s.host.RemoveStreamHandler(peeringProtocol)
		s.host.RemoveStreamHandler(laneProtocol)
		s.host.Network().StopNotify(&s.notifiee)

		s.mu.Lock()
		s.cancel()
		for _, l := range s.table.Load().links {
			l.retarget(target{}, "this node closed")
		}
		s.mu.Unlock()
		s.workers.Wait()
		s.inboxes.stop()
		close(s.closed)
	})
	return nil
}

func (s *Service) flush() {
	ctx, cancel := context.WithTimeout(s.ctx, s.cfg.FlushTimeout)
	defer cancel()
	var flushes sync.WaitGroup
	for _, l := range s.table.Load().links {
		if p := l.live.Load(); p != nil {
			for _, w := range p.writers {
				// What does not arrive is counted in the peering's Down event.
				flushes.Go(func() { _ = w.Flush(ctx) })
			}
		}
	}
	flushes.Wait()
}

// connected runs inside libp2p's accept path, so it only leaves a signal.
func (s *Service) connected(_ network.Network, conn network.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.byPeer[conn.RemotePeer()]; l != nil {
		l.offer(conn)
	}
}
