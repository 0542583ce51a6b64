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

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/internal/tasks"
	"github.com/foggara/foggara/internal/wait"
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

	tasks     *tasks.Group
	dialer    *dial.Dialer
	gate      streams.Gate
	verifying chan struct{} // held while a stranger's card is checked: they get one core at most
	closing   atomic.Bool
	closeOne  sync.Once
	notifiee  network.NotifyBundle

	table   atomic.Pointer[table]
	inboxes *inboxes
	drops   drops

	// mu guards what follows, and the mutable fields of remotes and peerings. It
	// is never held across I/O, and a send takes it only after the store has changed.
	mu          sync.Mutex
	peerings    uint64 // the last peering number
	watchers    map[*Watcher]struct{}
	changed     wait.Change // of a peering, a Watcher or the set
	duplicateAt time.Time   // when a peer last reported a second instance of this node
	unlogged    []func()    // lines for the log; the first is being written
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
		tasks:     tasks.New(context.Background()),
		dialer:    dial.For(h),
		verifying: make(chan struct{}, 1),
		watchers:  map[*Watcher]struct{}{},
	}
	s.gate = streams.Gate{
		Tasks: s.tasks, Timeout: handshakeTimeout, PerPeer: maxPeerHandshakes, Strangers: maxStrangerHandshakes,
		Trusted: func(id peer.ID) bool { return s.table.Load().byPeer[id] != nil },
	}
	s.inboxes = newInboxes(cfg, s.tasks.Context().Done())
	s.table.Store(&table{})
	s.notifiee.ConnectedF = s.connected
	h.Network().Notify(&s.notifiee)
	h.SetStreamHandler(peeringProtocol, streams.Hello(&s.gate, maxHello, s.answerHello))
	h.SetStreamHandler(laneProtocol, streams.Hello(&s.gate, maxLaneHello, s.acceptLane))
	s.tasks.Go(s.followSet)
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
		for _, r := range s.table.Load().remotes {
			r.retarget(target{}, "this node closed")
		}
		s.tasks.Cancel()
		s.changed.Notify()
		s.mu.Unlock()
		s.tasks.Stop()
		s.inboxes.stop()
	})
	return nil
}

func (s *Service) flush() {
	ctx, cancel := context.WithTimeout(s.tasks.Context(), s.cfg.FlushTimeout)
	defer cancel()
	var flushes sync.WaitGroup
	for _, r := range s.table.Load().remotes {
		if p := r.live.Load(); p != nil {
			for _, w := range p.lanes.writers {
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
	if r := s.table.Load().byPeer[conn.RemotePeer()]; r != nil {
		r.offer(conn)
	}
}
