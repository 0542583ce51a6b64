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
	"github.com/foggara/foggara/protocols/broadcast/internal/feed"
)

const (
	peeringProtocol protocol.ID = "/foggara/peering/1"
	laneProtocol    protocol.ID = "/foggara/lane/1"
	channelProtocol protocol.ID = "/foggara/channel/1"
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
	events  feed.Feed[Event]

	// mu guards what follows, and the mutable fields of remotes and peerings. It
	// is never held across I/O, and a send takes it only after the store has changed.
	mu          sync.Mutex
	peerings    uint64          // the last peering number
	channels    [slots]*Channel // the lanes, which never change, and then the open channels
	opened      wait.Change     // of the channels
	changed     wait.Change     // of a peering or the set
	admit       func(peerstore.Key) bool
	callers     map[peerstore.Key]time.Time // when keys outside the set last called
	holds       map[peerstore.Key]hold
	duplicateAt time.Time // when a peer last reported a second instance of this node
	unlogged    []func()  // lines for the log; the first is being written
}

var (
	_ Broadcaster = (*Service)(nil)
	_ Receiver    = (*Service)(nil)
)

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
		callers:   map[peerstore.Key]time.Time{},
		holds:     map[peerstore.Key]hold{},
	}
	trusted := func(id peer.ID) bool { return s.table.Load().byPeer[id] != nil }
	s.gate = streams.Gate{Tasks: s.tasks, Timeout: handshakeTimeout, PerPeer: maxPeerHandshakes, Strangers: maxStrangerHandshakes, Trusted: trusted}
	// A channel's stream keeps its place until this node opens the channel.
	channels := &streams.Gate{Tasks: s.tasks, Timeout: handshakeTimeout, PerPeer: MaxChannels + maxPeerHandshakes, Strangers: maxStrangerHandshakes, Trusted: trusted}
	s.inboxes = &inboxes{budget: cfg.Budget}
	s.table.Store(&table{})
	s.openLanes()
	s.notifiee.ConnectedF = s.connected
	h.Network().Notify(&s.notifiee)
	h.SetStreamHandler(peeringProtocol, streams.Hello(&s.gate, maxHello, s.answerHello))
	h.SetStreamHandler(laneProtocol, streams.Hello(&s.gate, maxLaneHello, s.acceptLane))
	h.SetStreamHandler(channelProtocol, streams.Hello(channels, maxLaneHello, s.acceptChannel))
	s.tasks.Go(s.followSet)
	s.tasks.Go(s.renewGuests)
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
		s.host.RemoveStreamHandler(channelProtocol)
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
		s.events.Close()
	})
	return nil
}

func (s *Service) flush() {
	ctx, cancel := context.WithTimeout(s.tasks.Context(), s.cfg.FlushTimeout)
	defer cancel()
	_ = s.Flush(ctx) // what does not arrive is counted in a Down event
}

// connected runs inside libp2p's accept path, so it only leaves a signal.
func (s *Service) connected(_ network.Network, conn network.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.table.Load().byPeer[conn.RemotePeer()]; r != nil {
		r.offer(conn)
	}
}
