package cascade

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"

	logging "github.com/ipfs/go-log/v2"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"golang.org/x/sync/semaphore"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/internal/tasks"
	"github.com/foggara/foggara/protocols/cascade/internal/chain"
	"github.com/foggara/foggara/protocols/cascade/internal/pb"
	"github.com/foggara/foggara/protocols/cascade/internal/store"
	"github.com/foggara/foggara/protocols/heads"
)

const (
	logProtocol    protocol.ID = "/foggara/log/1"
	bundleProtocol protocol.ID = "/foggara/log-bundle/1"
)

// Bounds on the requests that are being answered.
const (
	maxPeerHellos     = 64
	maxStrangerHellos = 256 // of all strangers together
	maxFetches        = 4
)

var logger = logging.Logger("foggara/cascade")

// Service runs a node's logs. It is safe for concurrent use.
type Service struct {
	host    host.Host
	dialer  *dial.Dialer
	bundler *streams.Bundler
	key     crypto.PrivKey
	gossip  *heads.Service
	cfg     Config
	stores  *store.Shared
	tasks   *tasks.Group
	fetches *semaphore.Weighted
	opening lock
	closing sync.Once

	mu   sync.Mutex
	logs map[chain.Digest]*Log
}

// New starts the service and reopens every log stored in cfg.Dir. It waits for
// no peer. With a nil gossip, heads are neither announced nor heard, so a
// feeder that withholds records goes unnoticed.
func New(h host.Host, gossip *heads.Service, cfg Config) (*Service, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	group := tasks.New(context.Background())
	s := &Service{
		host: h, dialer: dial.For(h), key: h.Peerstore().PrivKey(h.ID()), gossip: gossip, cfg: cfg,
		bundler: &streams.Bundler{Tasks: group, Protocol: logProtocol, Bundle: bundleProtocol, Timeout: cfg.Timeout},
		tasks:   group, fetches: semaphore.NewWeighted(maxFetches), opening: newLock(group), logs: map[chain.Digest]*Log{},
	}
	if s.key == nil {
		return nil, fmt.Errorf("%w: the host's peerstore does not hold its private key", ErrInvalid)
	}
	if cfg.Routing != nil {
		s.dialer = s.dialer.WithRouting(cfg.Routing)
	}
	var reserve *store.Reserve
	if cfg.Dir != "" {
		reserve = store.NewReserve(cfg.fs, cfg.fs.PathJoin(cfg.Dir, reserveFile))
	}
	s.stores = store.NewShared(cfg.Budget, reserve)
	if err := s.reopen(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	gate := &streams.Gate{Tasks: group, Timeout: cfg.Timeout, PerPeer: maxPeerHellos, Strangers: maxStrangerHellos, Trusted: s.trusts}
	handle := streams.Hello(gate, maxHello, s.serve)
	h.SetStreamHandler(logProtocol, handle)
	h.SetStreamHandler(bundleProtocol, s.bundler.Handler(handle))
	uploads := &streams.Gate{Tasks: group, Timeout: cfg.Timeout, PerPeer: maxPeerUploads, Strangers: maxStrangerUploads, Trusted: s.trusts}
	h.SetStreamHandler(snapshotProtocol, streams.Hello(uploads, maxHello, s.upload))
	return s, nil
}

func (s *Service) trusts(id peer.ID) bool {
	return slices.ContainsFunc(s.Logs(), func(l *Log) bool { return l.prefers(id) })
}

func (s *Service) serve(_ context.Context, stream *streams.Stream, hello *pb.Hello) error {
	req, err := parseRequest(stream.Conn().RemotePeer(), hello)
	if err != nil {
		return frame.Write(stream, &pb.Reply{Answer: pb.Answer_ANSWER_INVALID})
	}
	return s.withLog(stream, req.Log, func(ctx context.Context, l *Log) error {
		l.auditor.hear(ctx, req.from, append(req.starts, req.tip)...)
		return l.feeder.serve(ctx, stream, req)
	})
}

func (s *Service) upload(_ context.Context, stream *streams.Stream, hello *pb.SnapshotHello) error {
	return s.withLog(stream, hello.Log, func(ctx context.Context, l *Log) error { return l.feeder.upload(ctx, stream, hello.Root) })
}

// withLog serves a stream as a task of the log that it names, so that it ends with that log.
func (s *Service) withLog(stream *streams.Stream, genesis []byte, serve func(context.Context, *Log) error) error {
	var l *Log
	if len(genesis) == len(chain.Digest{}) {
		l = s.byGenesis(chain.Digest(genesis))
	}
	if l == nil || !l.tasks.Enter() {
		return frame.Write(stream, &pb.Reply{Answer: pb.Answer_ANSWER_UNKNOWN_LOG})
	}
	defer l.tasks.Exit()
	defer streams.Bind(l.tasks.Context(), stream)()
	return serve(l.tasks.Context(), l)
}

// reopen checks every stored log before it opens one, so that a refusal changes nothing.
func (s *Service) reopen() error {
	if s.cfg.Dir == "" {
		return nil
	}
	entries, err := s.cfg.fs.List(s.cfg.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		err = store.Reachable(s.cfg.fs, s.cfg.Dir)
	}
	if err != nil {
		return fmt.Errorf("cannot list the stored logs: %w: mount its disk, or remove it to start without them", err)
	}
	var replicas []*replica
	var leftovers []string
	for _, entry := range slices.Sorted(slices.Values(entries)) {
		// Anything else, such as a copy that an operator made, is left alone.
		dir, temporary := strings.CutSuffix(entry, tempSuffix)
		switch _, name, _ := strings.Cut(strings.TrimSuffix(dir, dirSuffix), "-"); {
		case dir != dirName(name):
		case temporary:
			leftovers = append(leftovers, s.cfg.fs.PathJoin(s.cfg.Dir, entry))
		default:
			r := s.newReplica(name)
			if err := r.read(); err != nil {
				return err
			}
			replicas = append(replicas, r)
		}
	}
	for _, dir := range leftovers {
		_ = s.cfg.fs.RemoveAll(dir) // it only takes space
	}
	for _, r := range replicas {
		if err := r.open(); err != nil {
			return err
		}
		topic, err := s.join(r)
		if err != nil { // a limit that was lowered must not keep the node from starting
			logger.Errorw("a stored log runs without its topic", "err", err)
		}
		s.startLog(r, topic)
	}
	return nil
}

func (s *Service) newReplica(name string) *replica {
	return newReplica(s.tasks.Context(), s.host.ID(), s.cfg, s.stores, name)
}

// join returns a log's topic, which is nil without gossip.
func (s *Service) join(r *replica) (*heads.Topic, error) {
	if s.gossip == nil {
		return nil, nil
	}
	listed := func(id peer.ID) bool {
		l := s.byGenesis(r.genesis)
		return l != nil && slices.Contains(l.view().cfg.Writers, id)
	}
	topic, err := s.gossip.Join(topicPrefix+r.name, heads.WithProtected(listed))
	if err != nil {
		return nil, fmt.Errorf("log %q needs a topic: %w", r.name, err)
	}
	return topic, nil
}

// add starts a new log, or one whose directory was copied in since New looked.
// It stores nothing until nothing else can refuse the log.
func (s *Service) add(cfg LogConfig) (_ *Log, err error) {
	r := s.newReplica(cfg.Name)
	defer func() {
		if err != nil {
			r.tasks.Cancel()
		}
	}()
	open := r.open
	if err := r.read(); errors.Is(err, errNoState) {
		r.history.cfg, r.history.verified, r.history.writeTerm = cfg, cfg.Verify != nil, firstTerm(cfg, s.host.ID())
		open = r.create
	} else if err != nil {
		return nil, err
	}
	topic, err := s.join(r)
	if err != nil {
		return nil, err
	}
	if err := open(); err != nil {
		if topic != nil {
			topic.Leave()
		}
		return nil, err
	}
	return s.startLog(r, topic), nil
}

const (
	dirSuffix   = ".d"
	reserveFile = "reserve"
)

// dirName keeps names apart that differ only in case, and avoids those that
// Windows reserves.
func dirName(name string) string {
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%x-%s", sum[:4], name) + dirSuffix
}

// Open creates a log or starts to follow it, and stores its configuration, so
// that [New] reopens it. This node writes if it is the first of cfg.Writers,
// or any of them for a shared log.
//
// On a log that exists, Open adds to the stored configuration: a zero From,
// RetainBytes, Verify or VerifySnapshot, a missing retirement and a shorter list of writers
// keep what is there. [Log.Configure] replaces it.
func (s *Service) Open(cfg LogConfig) (l *Log, err error) {
	if err := cfg.Check(); err != nil {
		return nil, err
	}
	err = s.opening.do(context.Background(), func() (err error) {
		if l, err = s.Log(cfg.Name); errors.Is(err, ErrNotFound) {
			l, err = s.add(cfg.clone())
		}
		if err != nil {
			return err
		}
		return l.configure(cfg.clone(), true)
	})
	if err != nil {
		return nil, err
	}
	return l, nil
}

// Log returns an open log, or [ErrNotFound].
func (s *Service) Log(name string) (*Log, error) {
	if s.tasks.Cancelled() {
		return nil, ErrClosed
	}
	if l := s.byGenesis(chain.Genesis(s.cfg.Network, name)); l != nil {
		return l, nil
	}
	return nil, fmt.Errorf("log %.70q %w on this node: create or follow it first", name, ErrNotFound)
}

func (s *Service) byGenesis(genesis chain.Digest) *Log {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.logs[genesis]
}

// Logs returns the open logs, sorted by name.
func (s *Service) Logs() []*Log {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.logs), func(a, b *Log) int { return strings.Compare(a.name, b.name) })
}

// Close stops every log, saves its slots, and returns once all goroutines have
// ended. It closes neither the host nor the gossip service.
func (s *Service) Close() (err error) {
	s.closing.Do(func() {
		s.host.RemoveStreamHandler(logProtocol)
		s.host.RemoveStreamHandler(bundleProtocol)
		s.host.RemoveStreamHandler(snapshotProtocol)
		s.tasks.Stop()
		for _, l := range s.Logs() {
			err = errors.Join(err, l.close())
		}
		s.stores.Close()
	})
	return err
}

// Remove stops following a log, and deletes this node's copy with its snapshots.
// Calls on the log then fail with [ErrClosed]. A node that writes the log may hold
// its only copy, so there Remove is [ErrIsWriter] unless force is set.
//
// It asks the feeders to release this node's slots, and returns those that did
// not answer in time. Their slots expire, or go by [Log.DropSlot].
func (s *Service) Remove(ctx context.Context, name string, force bool) (unreleased []peer.ID, err error) {
	err = s.opening.do(ctx, func() error {
		l, err := s.Log(name)
		if err != nil {
			return err
		}
		// Under the lock, so that no promotion comes between.
		err = l.write(ctx, func(h history) error {
			if h.role() == RoleWriter && !force {
				return fmt.Errorf("log %q: %w, and may hold its only copy: promote another writer first, or force the removal", name, ErrIsWriter)
			}
			l.tasks.Cancel()
			return nil
		})
		if err != nil {
			return err
		}
		s.mu.Lock()
		delete(s.logs, l.genesis)
		s.mu.Unlock()
		l.tasks.Stop()
		unreleased = l.follower.releaseAll(s.tasks.Context())
		_ = l.close() // what it could not save is about to go
		if err := l.erase(); err != nil {
			return fmt.Errorf("log %q is closed, but %s is still there: %w: %w", name, l.dir, ErrStorage, err)
		}
		logger.Infow("removed", "log", name)
		return nil
	})
	return unreleased, err
}
