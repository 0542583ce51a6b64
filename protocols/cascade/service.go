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
	"github.com/foggara/foggara/protocols/heads"
)

const logProtocol protocol.ID = "/foggara/log/1"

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
	key     crypto.PrivKey
	gossip  *heads.Service
	cfg     Config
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
		tasks: group, fetches: semaphore.NewWeighted(maxFetches), opening: newLock(group), logs: map[chain.Digest]*Log{},
	}
	if s.key == nil {
		return nil, fmt.Errorf("%w: the host's peerstore does not hold its private key", ErrInvalid)
	}
	if cfg.Routing != nil {
		s.dialer = s.dialer.WithRouting(cfg.Routing)
	}
	if err := s.reopen(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	gate := &streams.Gate{Tasks: group, Timeout: cfg.Timeout, PerPeer: maxPeerHellos, Strangers: maxStrangerHellos, Trusted: s.trusts}
	h.SetStreamHandler(logProtocol, streams.Hello(gate, maxHello, s.serve))
	return s, nil
}

func (s *Service) trusts(id peer.ID) bool {
	return slices.ContainsFunc(s.Logs(), func(l *Log) bool { return l.prefers(id) })
}

func (s *Service) serve(ctx context.Context, stream *streams.Stream, hello *pb.Hello) error {
	req, err := parseRequest(stream.Conn().RemotePeer(), hello)
	if err != nil {
		return frame.Write(stream, &pb.Reply{Answer: pb.Answer_ANSWER_INVALID})
	}
	l := s.byGenesis(chain.Digest(req.Log))
	if l == nil {
		return frame.Write(stream, &pb.Reply{Answer: pb.Answer_ANSWER_UNKNOWN_LOG})
	}
	l.auditor.hear(ctx, req.from, append(req.starts, req.tip)...)
	return l.feeder.serve(ctx, stream, req)
}

func (s *Service) reopen() error {
	if s.cfg.Dir == "" {
		return nil
	}
	names, err := s.cfg.fs.List(s.cfg.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("list the stored logs: %w", err)
	}
	for _, entry := range names {
		// Anything else, such as a copy that an operator made, is left alone.
		if _, name, _ := strings.Cut(strings.TrimSuffix(entry, dirSuffix), "-"); entry == dirName(name) {
			// Without a state, its creation never finished.
			if _, err := s.load(name, nil); err != nil && !errors.Is(err, errNoState) {
				return err
			}
		}
	}
	return nil
}

// load starts a stored log. If there is none, it creates one from a non-nil cfg.
func (s *Service) load(name string, cfg *LogConfig) (*Log, error) {
	r := newReplica(s.tasks.Context(), s.host.ID(), s.cfg, name)
	err := r.load()
	if errors.Is(err, errNoState) && cfg != nil {
		err = r.create(cfg.clone())
	}
	if err != nil {
		r.tasks.Cancel()
		return nil, err
	}
	return s.startLog(r)
}

const dirSuffix = ".d"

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
// RetainBytes or Verify, a missing retirement and a shorter list of writers
// keep what is there. [Log.Configure] replaces it.
func (s *Service) Open(cfg LogConfig) (l *Log, err error) {
	if err := cfg.Check(); err != nil {
		return nil, err
	}
	err = s.opening.do(context.Background(), func() (err error) {
		if l, err = s.Log(cfg.Name); errors.Is(err, ErrNotFound) {
			l, err = s.load(cfg.Name, &cfg) // its directory may have been copied in since New looked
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
		s.tasks.Stop()
		for _, l := range s.Logs() {
			err = errors.Join(err, l.close())
		}
	})
	return err
}
