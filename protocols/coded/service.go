package coded

import (
	"context"
	"fmt"
	"sync"
	"time"

	logging "github.com/ipfs/go-log/v2"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/foggara/foggara/internal/codeword"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/internal/tasks"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/protocols/coded/internal/core"
)

const (
	protocolID protocol.ID = "/foggara/coded/1"

	helloTimeout = 10 * time.Second
	// flushTimeout bounds how long Close waits for this node's messages to spread.
	flushTimeout = 3 * time.Second
)

var log = logging.Logger("foggara/coded")

// Service sends, forwards and receives coded messages. It is safe for concurrent
// use. It opens no stream until it is first used, here or by another validator,
// so a network without coded messages pays nothing for it.
type Service struct {
	host     host.Host
	store    *peerstore.Store
	peerings *broadcast.Service
	cfg      Config
	inbox    *inbox

	tasks        *tasks.Group
	start, stop  sync.Once
	tick, decode chan struct{}

	// mu guards what follows. It is never held across I/O or coding.
	mu      sync.Mutex
	core    *core.Core
	view    *peerstore.View // as the core has it
	senders map[peerstore.Key]*sender
	served  map[source]*inbound
	noted   wait.Change
	closing bool
}

var _ Broadcaster = (*Service)(nil)

// New starts a Service on the host, store and peerings of one node.
func New(h host.Host, store *peerstore.Store, peerings *broadcast.Service, cfg Config) (*Service, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	nodeKey := h.Peerstore().PrivKey(h.ID())
	if h.ID() != store.ID() || nodeKey == nil {
		return nil, fmt.Errorf("the host is %s and the store's node key is %s: give both the same key", h.ID(), store.ID())
	}
	s := &Service{
		host: h, store: store, peerings: peerings, cfg: cfg, inbox: newInbox(cfg),
		tasks: tasks.New(context.Background()), tick: make(chan struct{}, 1), decode: make(chan struct{}, 1),
		senders: map[peerstore.Key]*sender{}, served: map[source]*inbound{},
	}
	s.core = core.New(core.Config{
		Network: store.Network(), NodeKey: nodeKey, Run: uint64(time.Now().UnixMicro()),
		MaxPayload: cfg.MaxPayload, OriginBytes: cfg.originBytes(), TotalBytes: cfg.totalBytes(), Budget: cfg.Budget,
		Wake: func() { wait.Signal(s.tick); wait.Signal(s.decode) },
	})
	gate := &streams.Gate{Tasks: s.tasks, Timeout: helloTimeout, PerPeer: maxPeerStreams, Strangers: maxStrangerStreams, Trusted: store.IsValidator}
	h.SetStreamHandler(protocolID, streams.Hello(gate, maxHello, s.serve))
	return s, nil
}

// Receive waits for a message, and takes from each origin in turn. Concurrent
// calls share the messages. It takes none when it returns an error.
func (s *Service) Receive(ctx context.Context) (Received, error) {
	s.activate()
	return s.inbox.take(ctx)
}

// Expect names the origins whose pieces this node stores and forwards, such as
// the proposers of the next rounds. nil means every validator, as at the start,
// and an empty slice nobody. A message that came too early is fetched once its
// origin is expected, while others still hold it.
func (s *Service) Expect(origins []peerstore.Key) {
	s.activate()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.core.Expect(origins)
}

// MaxPayload returns the size of the largest payload.
func (s *Service) MaxPayload() int { return s.cfg.MaxPayload }

// Close waits up to 3 s for this node's messages to spread, and returns when all
// goroutines have ended. The host, the store and the peerings stay open.
func (s *Service) Close() error {
	s.stop.Do(func() {
		ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
		defer cancel()
		s.mu.Lock()
		s.closing = true
		_ = s.noted.Until(ctx, &s.mu, func() bool { return !s.core.Sending(time.Now()) })
		s.mu.Unlock()

		s.host.RemoveStreamHandler(protocolID)
		s.tasks.Stop()
		s.inbox.close()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.core.Close()
	})
	return nil
}

func (s *Service) activate() {
	s.start.Do(func() {
		for _, task := range []func(context.Context){s.followPeerings, s.keepTime, s.decodeMessages} {
			s.tasks.Go(task)
		}
	})
}

// lock takes mu, and brings the core's set in line with the store.
func (s *Service) lock() {
	s.mu.Lock()
	view := s.store.View()
	if view == s.view {
		return
	}
	s.view = view
	others := -1
	for _, entry := range view.Entries() {
		if !entry.Leaving {
			others++
		}
	}
	s.core.SetValidators(core.Set{
		Self: view.Self().Key, Others: max(others, 0),
		Speaker: func(id peer.ID) (peerstore.Key, bool) { return speaker(view, id) },
		Has:     func(key peerstore.Key) bool { _, has := view.Lookup(key); return has },
	})
	for from, in := range s.served {
		if key, ok := speaker(view, in.peer); !ok || key != from.key {
			in.cancel()
		}
	}
	wait.Signal(s.tick)
	wait.Signal(s.decode)
}

func speaker(view *peerstore.View, id peer.ID) (peerstore.Key, bool) {
	entry, ok := view.LookupPeer(id)
	return entry.Key, ok && entry.Claimed && entry.State != peerstore.Invalid
}

func (s *Service) keepTime(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		s.lock()
		next, changed := s.core.Tick(time.Now()), s.view.Changed()
		s.mu.Unlock()
		if timer.Stop(); !next.IsZero() {
			timer.Reset(time.Until(next))
		}
		select {
		case <-timer.C:
		case <-s.tick:
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// decodeMessages takes one at a time, which bounds the memory of decoding.
func (s *Service) decodeMessages(ctx context.Context) {
	for ctx.Err() == nil {
		s.lock()
		job, large := s.core.NextJob(), codeword.NeedsTables(len(s.view.Entries())-1)
		s.mu.Unlock()
		if job == nil {
			if large {
				codeword.BuildTables()
			}
			select {
			case <-s.decode:
			case <-ctx.Done():
			}
			continue
		}
		job.Run()
		s.lock()
		delivery, ok := s.core.Finish(time.Now(), job)
		s.mu.Unlock()
		if ok {
			s.inbox.put(delivery)
		}
	}
}
