package broadcast

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast/internal/tally"
	"github.com/foggara/foggara/protocols/flow"
)

const (
	// MaxChannels is how many channels a Service can have open.
	MaxChannels = 64
	// MaxChannelMessageSize is the most that ChannelConfig.MaxMessageSize can be: 128 MiB.
	MaxChannelMessageSize = 128 << 20
	maxWeight             = 1000
)

var (
	// ErrInvalidChannel means that a ChannelConfig breaks a rule of its fields.
	ErrInvalidChannel = errors.New("invalid channel")
	// ErrChannelExists means that a channel of that name is open.
	ErrChannelExists = errors.New("the channel is open already")
	// ErrTooManyChannels means that MaxChannels are open.
	ErrTooManyChannels = errors.New("too many channels")
	// ErrNoChannels means that the target runs a release without channels.
	ErrNoChannels = errors.New("the validator runs a release without channels: upgrade it, or use a lane")
)

var channelName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,64}$`)

// ChannelConfig describes a channel. All validators should give the same.
type ChannelConfig struct {
	// Name is 1 to 64 letters, digits, dots, dashes and underscores.
	Name string
	// Lane says how its messages are sent: Urgent at once, Bulk at the pace of the path.
	Lane Lane
	// Weight is a Bulk channel's part of a busy connection, from 1 (the default)
	// to 1,000. The bulk lane and each log have a weight of 1.
	Weight int
	// MaxMessageSize is the size of its largest payload (16 MiB). A peer that
	// sends a larger one loses its peering.
	MaxMessageSize int
	// These mean what they do in Config, which gives their defaults.
	QueueMessages, QueueBytes, InboxBytes, RateLimit int
}

// Check returns the error that OpenChannel would give for c's own fields.
func (c ChannelConfig) Check() error {
	var fault string
	switch {
	case !channelName.MatchString(c.Name):
		fault = "its name must be 1 to 64 letters, digits, dots, dashes and underscores"
	case min(c.Weight, c.MaxMessageSize, c.QueueMessages, c.QueueBytes, c.InboxBytes, c.RateLimit) < 0:
		fault = "a setting is negative: use 0 for its default"
	case c.Weight > maxWeight:
		fault = fmt.Sprintf("its weight is %d, and the most is %d", c.Weight, maxWeight)
	case c.MaxMessageSize > MaxChannelMessageSize:
		fault = fmt.Sprintf("its largest message is %d bytes, and the most is %d (128 MiB)", c.MaxMessageSize, MaxChannelMessageSize)
	default:
		return tally.Check(context.Background(), uint8(c.Lane), 0)
	}
	return fmt.Errorf("%w %.64q: %s", ErrInvalidChannel, c.Name, fault)
}

func (c ChannelConfig) withDefaults(d Config) ChannelConfig {
	c.Weight, c.MaxMessageSize = cmp.Or(c.Weight, 1), cmp.Or(c.MaxMessageSize, MaxMessageSize)
	c.QueueMessages, c.QueueBytes = cmp.Or(c.QueueMessages, d.QueueMessages), cmp.Or(c.QueueBytes, d.QueueBytes)
	c.InboxBytes, c.RateLimit = cmp.Or(c.InboxBytes, d.InboxBytes), cmp.Or(c.RateLimit, d.RateLimit)
	return c
}

// Channel is a named sequence of messages to and from each validator, with the
// promises of a lane and with queues and inboxes of its own. It is safe for
// concurrent use.
type Channel struct {
	s       *Service
	cfg     ChannelConfig
	slot    int // its place in the Service and in each peering; the lanes come first
	mailbox *mailbox
	drops   drops
	closing atomic.Bool
	close   sync.Once

	sent flow.Count // on streams that have ended; guarded by the Service's mu
}

func (c *Channel) isLane() bool { return c.slot < tally.Lanes }

// OpenChannel opens a channel on this node. What a peer sent on it before has
// waited at that peer, and arrives now. It costs no stream until it is used.
func (s *Service) OpenChannel(cfg ChannelConfig) (*Channel, error) {
	if err := cfg.Check(); err != nil {
		return nil, err
	}
	cfg = cfg.withDefaults(s.cfg)
	s.mu.Lock()
	defer s.mu.Unlock()
	slot := slices.Index(s.channels[:], nil)
	switch {
	case s.closing.Load():
		return nil, ErrClosed
	case s.named(cfg.Name) != nil:
		return nil, fmt.Errorf("%q: %w", cfg.Name, ErrChannelExists)
	case slot < 0:
		return nil, fmt.Errorf("%w: %d are open, so close one first", ErrTooManyChannels, MaxChannels)
	}
	remotes := s.refresh().remotes
	s.channels[slot] = &Channel{s: s, cfg: cfg, slot: slot, mailbox: s.inboxes.open(cfg, nil, maps.Keys(remotes))}
	s.opened.Notify()
	return s.channels[slot], nil
}

// openLanes makes the first two channels, which share one rate for each sender.
func (s *Service) openLanes() {
	var urgent *mailbox
	for lane := range Lane(tally.Lanes) {
		cfg := ChannelConfig{Name: lane.String(), Lane: lane}.withDefaults(s.cfg)
		s.channels[lane] = &Channel{s: s, cfg: cfg, slot: int(lane), mailbox: s.inboxes.open(cfg, urgent, maps.Keys(s.table.Load().remotes))}
		urgent = s.channels[Urgent].mailbox
	}
}

// named needs mu.
func (s *Service) named(name string) *Channel {
	for _, c := range s.channels[tally.Lanes:] {
		if c != nil && c.cfg.Name == name {
			return c
		}
	}
	return nil
}

// Channel returns the open channel of that name, or nil.
func (s *Service) Channel(name string) *Channel {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.named(name)
}

// Channels returns the open channels, without the lanes.
func (s *Service) Channels() []*Channel {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.channels[tally.Lanes:]), func(c *Channel) bool { return c == nil })
}

// Lane returns a lane as a Channel, for SendWait, Flush and Listen. It returns
// nil if lane is neither Urgent nor Bulk.
func (s *Service) Lane(lane Lane) *Channel {
	if lane >= tally.Lanes {
		return nil
	}
	return s.channels[lane]
}

// Name returns the channel's name.
func (c *Channel) Name() string { return c.cfg.Name }

// Config returns the channel's settings, with the defaults filled in.
func (c *Channel) Config() ChannelConfig { return c.cfg }

// Close waits up to Config.FlushTimeout for queued messages to arrive, drops the
// unread ones, closes the channel's Listener, and frees its name. A peering ends
// only if a message on it is left without a receipt. On a lane, Close does nothing.
func (c *Channel) Close() error {
	if c.isLane() {
		return nil
	}
	c.close.Do(func() {
		s := c.s
		c.closing.Store(true)
		ctx, cancel := context.WithTimeout(s.tasks.Context(), s.cfg.FlushTimeout)
		defer cancel()
		s.eachLive(nil, func(p *peering) { p.closeChannel(ctx, c) })
		s.mu.Lock()
		defer s.mu.Unlock()
		s.inboxes.close(c.mailbox)
		s.channels[c.slot] = nil
	})
	return nil
}

// eachLive calls f at once for the live peerings of keys, or with none for all,
// and waits for the calls.
func (s *Service) eachLive(keys []peerstore.Key, f func(*peering)) {
	var calls sync.WaitGroup
	for key, r := range s.table.Load().remotes {
		if p := r.live.Load(); p != nil && (len(keys) == 0 || slices.Contains(keys, key)) {
			calls.Go(func() { f(p) })
		}
	}
	calls.Wait()
}
