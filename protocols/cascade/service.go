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
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/foggara/foggara/protocols/cascade/internal/chain"
	"github.com/foggara/foggara/protocols/heads"
)

const logProtocol protocol.ID = "/foggara/log/1"

// Bounds on the requests of all peers together.
const (
	maxHellos  = 256
	maxFetches = 4
)

var logger = logging.Logger("foggara/cascade")

// Service runs a node's logs. It is safe for concurrent use.
type Service struct {
	host   host.Host
	key    crypto.PrivKey
	gossip *heads.Service
	cfg    Config

	ctx      context.Context
	cancel   context.CancelFunc
	handlers sync.WaitGroup
	hellos   semaphore
	fetches  semaphore
	opening  semaphore // held by Open and Close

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
	s := &Service{
		host: h, key: h.Peerstore().PrivKey(h.ID()), gossip: gossip, cfg: cfg,
		hellos: make(semaphore, maxHellos), fetches: make(semaphore, maxFetches), opening: make(semaphore, 1),
		logs: map[chain.Digest]*Log{},
	}
	if s.key == nil {
		return nil, fmt.Errorf("%w: the host's peerstore does not hold its private key", ErrInvalid)
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	if err := s.reopen(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	h.SetStreamHandler(logProtocol, s.handle)
	return s, nil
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
		_, name, _ := strings.Cut(strings.TrimSuffix(entry, dirSuffix), "-")
		if entry != dirName(name) {
			continue
		}
		l := s.newLog(name)
		if err := l.load(); errors.Is(err, errNoState) {
			continue // its creation never finished
		} else if err != nil {
			return err
		}
		if err := s.start(l); err != nil {
			return err
		}
	}
	return nil
}

const dirSuffix = ".d"

// dirName keeps names apart that differ only in case, and avoids those that
// Windows reserves.
func dirName(name string) string {
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%x-%s", sum[:4], name) + dirSuffix
}

func (s *Service) start(l *Log) error {
	if err := l.start(); err != nil {
		return errors.Join(err, l.store.Close())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.logs[l.genesis] = l
	return nil
}

// Open creates a log or starts to follow it, and stores its configuration, so
// that [New] reopens it. This node writes if it is the first of cfg.Writers,
// or any of them for a shared log.
//
// On a log that exists, Open adds to the stored configuration: a zero From,
// RetainBytes or Verify, a missing retirement and a shorter list of writers
// keep what is there. [Log.Configure] replaces it.
func (s *Service) Open(cfg LogConfig) (*Log, error) {
	if err := cfg.Check(); err != nil {
		return nil, err
	}
	if s.opening.acquire(s.ctx) != nil {
		return nil, ErrClosed
	}
	defer s.opening.release()
	l, err := s.Log(cfg.Name)
	if errors.Is(err, ErrNotFound) {
		l = s.newLog(cfg.Name)
		// Its directory may have been copied in since New looked.
		if err = l.load(); errors.Is(err, errNoState) {
			err = l.create(cfg.clone())
		}
		if err == nil {
			err = s.start(l)
		}
	}
	if err == nil {
		err = l.configure(cfg.clone(), true)
	}
	if err != nil {
		return nil, err
	}
	return l, nil
}

// Log returns an open log, or [ErrNotFound].
func (s *Service) Log(name string) (*Log, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return nil, ErrClosed
	}
	if l := s.logs[chain.Genesis(s.cfg.Network, name)]; l != nil {
		return l, nil
	}
	return nil, fmt.Errorf("log %.70q %w on this node: create or follow it first", name, ErrNotFound)
}

// Logs returns the open logs, sorted by name.
func (s *Service) Logs() []*Log {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.logs), func(a, b *Log) int { return strings.Compare(a.name, b.name) })
}

// Close stops every log, saves its slots, and returns once all goroutines have
// ended. It closes neither the host nor the gossip service.
func (s *Service) Close() error {
	s.mu.Lock()
	closed := s.ctx.Err() != nil
	s.cancel() // under mu, so that no handler starts after the wait below
	s.mu.Unlock()
	_ = s.opening.acquire(context.Background())
	defer s.opening.release()
	if closed {
		return nil
	}
	s.host.RemoveStreamHandler(logProtocol)
	s.handlers.Wait()
	var errs []error
	for _, l := range s.Logs() {
		errs = append(errs, l.close())
	}
	return errors.Join(errs...)
}
