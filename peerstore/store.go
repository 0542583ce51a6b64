package peerstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	logging "github.com/ipfs/go-log/v2"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/statement"
	"github.com/foggara/foggara/internal/tasks"
	"github.com/foggara/foggara/internal/wait"
)

var log = logging.Logger("foggara/peerstore")

// DefaultGrace is how long a key that left the set still counts as in it.
const DefaultGrace = 30 * time.Second

// Config is what a Store needs.
type Config struct {
	// Network is the network's name.
	Network string
	// NodeKey is the libp2p key of this node's host. It signs the cards.
	NodeKey crypto.PrivKey
	// Path is the file to keep state in. Empty keeps it in memory. One Store
	// at a time may use a file.
	Path string
	// ReadOnly reads Path and never writes it.
	ReadOnly bool
	// Validators is the configured set. One given to SetValidators wins over it.
	Validators []Validator
	// Grace is DefaultGrace if zero. A negative value means none.
	Grace time.Duration
	// SaveClaim, if set, is given each claim that SetBinding or ClaimPin is about
	// to make, with a nil binding for a pin. Its error refuses the claim. It must
	// not call the Store.
	SaveClaim func(Key, *Binding) error
}

// Store is a Registry with a lock, a clock, a file and this node's own card.
// It is safe for concurrent use.
//
// It does not store which key this node claims: after Open, call SetBinding or
// ClaimPin.
type Store struct {
	statementHandle
	nodeKey    crypto.PrivKey
	path       string
	saveClaim  func(Key, *Binding) error
	configured setHash
	view       atomic.Pointer[View] // nil when superseded

	// verifyMu lets one arrival be verified at a time. So peers cannot take
	// more than a core, and one card from many of them is verified once.
	verifyMu sync.Mutex
	saveMu   sync.Mutex   // held from taking a snapshot until it is on disk
	tasks    *tasks.Group // the saves in the background; cancelled by Close

	mu       sync.Mutex // taken after the other two
	reg      *Registry
	own      ownCard
	replaced *replacement        // nil while the configured set is in force
	interest *statement.Interest // nil until asked for after a change
	news     wait.Change         // of the statements or the interest
	dirty    bool
	savedAt  time.Time
	saveErr  error

	viewAlarm, saveAlarm, duplicateAlarm alarm
}

// replacement is a set given at run time, and the configured set it replaced.
type replacement struct {
	set  []Validator
	base setHash
}

// Open returns a Store with what cfg.Path holds, if that exists. A file that
// is damaged, newer or of another network is refused and left as it is.
func Open(cfg Config) (*Store, error) {
	if err := checkNetwork(cfg.Network); err != nil {
		return nil, err
	}
	if cfg.NodeKey == nil {
		return nil, errors.New("peerstore: Config.NodeKey is not set")
	}
	if err := CheckValidators(cfg.Validators); err != nil {
		return nil, err
	}
	self, err := peer.IDFromPrivateKey(cfg.NodeKey)
	if err != nil {
		return nil, fmt.Errorf("node key: %w", err)
	}
	s := &Store{
		nodeKey:    cfg.NodeKey,
		path:       cfg.Path,
		saveClaim:  cfg.SaveClaim,
		configured: hashSet(cfg.Validators),
		tasks:      tasks.New(context.Background()),
		reg:        NewRegistry(cfg.Network, cmp.Or(cfg.Grace, DefaultGrace)),
		own:        ownCard{instance: rand.Uint64() | 1},
	}
	s.reg.self, s.statementHandle = self, statement.NewHandle(statementStore{s})
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.load(cfg.Validators, time.Now()); err != nil {
		return nil, err
	}
	if cfg.ReadOnly {
		s.path = ""
	}
	return s, nil
}

// Close saves what is not yet saved. Views can still be read afterwards.
func (s *Store) Close() error {
	s.mu.Lock()
	again := s.tasks.Cancelled()
	s.tasks.Cancel()
	s.viewAlarm.stop()
	s.saveAlarm.stop()
	s.duplicateAlarm.stop()
	s.mu.Unlock()
	s.tasks.Stop()
	if again {
		return nil
	}
	return s.save()
}

// Network returns the network's name.
func (s *Store) Network() string { return s.reg.network }

// ID returns this node's peer ID.
func (s *Store) ID() peer.ID { return s.reg.self }

// update runs f under the lock, then syncs what it changed.
func (s *Store) update(f func(now time.Time) error) error {
	s.mu.Lock()
	err := ErrClosed
	if !s.tasks.Cancelled() {
		err = f(time.Now())
	}
	s.mu.Unlock()
	if err != nil {
		return err
	}
	return s.save()
}

// SetValidators replaces the validator set on this node, and returns once that
// is synced. The replacement outlives restarts and edits of the configured set,
// until the two are equal again. If only the save fails, the set is in force.
//
// An empty set ends every peering, so it is logged and shows in View.Warnings.
func (s *Store) SetValidators(set []Validator) error {
	return s.update(func(now time.Time) error {
		if err := s.reg.SetValidators(set, now); err != nil {
			return err
		}
		if len(set) == 0 {
			log.Warn(emptiedWarning)
		}
		s.replaced = nil
		if hashSet(set) != s.configured {
			s.replaced = &replacement{set: slices.Clone(set), base: s.configured}
		}
		s.dirty = true
		s.membersChanged()
		return nil
	})
}

// SetConfigured replaces Config.Validators, as a restart with another set would:
// it comes into force unless one given to SetValidators is.
func (s *Store) SetConfigured(set []Validator) error {
	if err := CheckValidators(set); err != nil {
		return err
	}
	return s.update(func(now time.Time) error {
		hash := hashSet(set)
		if hash == s.configured {
			return nil
		}
		if s.replaced == nil {
			if err := s.reg.SetValidators(set, now); err != nil {
				return err
			}
		} else if hashSet(s.replaced.set) == hash {
			s.replaced = nil
		}
		s.configured, s.dirty = hash, true
		s.membersChanged()
		return nil
	})
}

// Validators returns the set in force as it was given, without the keys in grace.
func (s *Store) Validators() []Validator {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.reg.Validators()
}

func (s *Store) advance(now time.Time) {
	if s.reg.Advance(now) {
		s.membersChanged()
	}
}

func (s *Store) membersChanged() {
	s.interest = nil
	s.endView()
	s.news.Notify()
}

// AddCard verifies and takes in a card, and returns its peer and the key that
// it claims. A card that is held costs no signature check, and an old one is no
// error. The claim alone proves nothing: ask the View who speaks for the key.
func (s *Store) AddCard(card []byte) (peer.ID, Key, error) {
	return addCard(card, func(in *arrival) error {
		_, err := s.add(in, true, true)
		return err
	})
}

// add takes an arrival through its three steps; plan and apply explain the flags.
func (s *Store) add(in *arrival, prove, firstHand bool) (outcome, error) {
	plan := func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.reg.plan(in, prove)
	}
	if !plan() {
		return outcome{}, in.refusal
	}
	s.verifyMu.Lock()
	defer s.verifyMu.Unlock()
	plan() // another caller may have brought the same while this one waited
	if err := in.verify(); err != nil {
		return outcome{}, err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tasks.Cancelled() {
		return outcome{}, ErrClosed
	}
	out := s.reg.apply(in, firstHand)
	if in.takeCard && in.card.peer == s.reg.self {
		s.heardOwn(in.card, time.Now())
	}
	s.applied(out)
	return out, in.refusal
}

// applied tells the watchers and the disk about an outcome.
func (s *Store) applied(out outcome) {
	if out.entries || out.serial {
		s.endView()
	}
	if out.stored {
		s.news.Notify()
	}
	if out.serial && s.renewal() != nil {
		s.reissue(0)
	}
	if out.serial {
		s.saveWithin(0)
	} else if out.stored && out.entries {
		s.saveWithin(saveDelay)
	}
}

// MarkVerified notes that id completed a hello as key, over a connection that
// libp2p authenticated. It does nothing unless id speaks for key.
func (s *Store) MarkVerified(key Key, id peer.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reg.MarkVerified(key, id, time.Now()) {
		s.endView()
	}
}

// NextSerial returns the serial for a new binding of key: the time in
// microseconds, or more if a binding known here is ahead of the clock.
func (s *Store) NextSerial(key Key) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return above(s.reg.HighestSerial(key), time.Now())
}

// IsValidator reports whether id speaks for a key that is in the set or in
// grace. Unlike View, it is cheap right after a change.
func (s *Store) IsValidator(id peer.ID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	c := s.reg.cards[id]
	if c == nil {
		return false
	}
	m := s.reg.member(c.key)
	return m != nil && (m.until.IsZero() || now.Before(m.until)) && s.reg.speaks(id, m, now)
}
