package heads

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/tasks"
	"github.com/foggara/foggara/internal/wait"
)

// maxValidations bounds the gossip messages of one topic being checked at once.
const maxValidations = 256

// TopicOption sets up a topic in [Service.Join].
type TopicOption func(*topicOptions)

type topicOptions struct {
	validate  func(Announcement) error
	protected func(peer.ID) bool
}

// WithValidator drops the announcements for which validate returns an error;
// they are neither held nor passed on. It sees correctly signed announcements,
// concurrently and perhaps repeatedly, and must not change them. Announce also
// calls it, with this node's heads and no timestamp or signature.
func WithValidator(validate func(Announcement) error) TopicOption {
	return func(o *topicOptions) { o.validate = validate }
}

// WithProtected names more origins that the topic never evicts. The function
// runs under the topic's lock: it must not call the topic, nor take a lock
// that is held while calling it.
func WithProtected(protected func(peer.ID) bool) TopicOption {
	return func(o *topicOptions) { o.protected = protected }
}

// Topic is this node's part in one topic. It is safe for concurrent use.
type Topic struct {
	svc   *Service
	name  string
	tasks *tasks.Group

	gossip       *pubsub.Topic
	stopRelay    pubsub.RelayCancelFunc
	wake         chan struct{} // run has work
	peersChanged chan struct{} // discover may have work

	mu      sync.Mutex
	opts    topicOptions
	core    *Broadcaster
	changed wait.Change
	out     outbox
	repair  repairQueue
}

func newTopic(s *Service, name string) *Topic {
	t := &Topic{
		svc: s, name: name, tasks: tasks.New(s.tasks.Context()),
		wake: make(chan struct{}, 1), peersChanged: make(chan struct{}, 1),
		repair: repairQueue{work: map[peer.ID]*peerWork{}, serving: map[peer.ID]int{}},
	}
	cfg := s.cfg
	t.core = NewBroadcaster(s.host.ID(), Config{
		Network: cfg.Network, Topic: name, Timestamp: uint64(max(s.now().UnixMilli(), 0)),
		Fanout: cfg.Fanout, TTL: cfg.TTL, SeenIDs: cfg.SeenIDs, MaxOrigins: cfg.MaxOrigins, MaxBytes: cfg.MaxBytes,
		Sign: func(a *Announcement) error { return a.Sign(s.key) },
		Protected: func(p peer.ID) bool {
			return cfg.Protected != nil && cfg.Protected(p) || t.opts.protected != nil && t.opts.protected(p)
		},
	})
	return t
}

func (t *Topic) configure(opts []TopicOption) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, opt := range opts {
		opt(&t.opts)
	}
}

// subscribe joins the mesh as a relay. Announcements are taken in the
// validator, so there is no subscription buffer that could overflow.
func (t *Topic) subscribe() (err error) {
	ps, name := t.svc.pubsub, pubsubTopic(t.svc.cfg.Network, t.name)
	if t.gossip, err = ps.Join(name, pubsub.WithTopicMessageIdFn(messageID)); err != nil {
		return err
	}
	_ = t.gossip.SetScoreParams(topicScore()) // fails on a pubsub that keeps no scores
	if err := ps.RegisterTopicValidator(name, t.onGossip, pubsub.WithValidatorConcurrency(maxValidations)); err != nil {
		return errors.Join(err, t.gossip.Close())
	}
	if t.stopRelay, err = t.gossip.Relay(); err != nil {
		return errors.Join(err, ps.UnregisterTopicValidator(name), t.gossip.Close())
	}
	return nil
}

// Leave stops taking part in the topic, for every user of it on this service.
// Other nodes keep this node's last heads. Do not call it from a [WithValidator] check.
func (t *Topic) Leave() {
	t.tasks.Stop()
	t.wakeWaiters()
	t.svc.joinMu.Lock()
	defer t.svc.joinMu.Unlock()
	t.unsubscribe()
}

// unsubscribe frees the topic's name, once. The caller holds joinMu.
func (t *Topic) unsubscribe() {
	s := t.svc
	if s.topic(t.name) != t {
		return
	}
	s.mu.Lock()
	delete(s.topics, t.name)
	s.mu.Unlock()
	t.stopRelay()
	// These fail only if pubsub has stopped already.
	_ = s.pubsub.UnregisterTopicValidator(t.gossip.String())
	_ = t.gossip.Close()
}

// Name returns the topic's name.
func (t *Topic) Name() string { return t.name }

// Latest returns each origin's latest announcement, this node's too, sorted by origin.
func (t *Topic) Latest() []Announcement {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.core.Latest()
}

// LatestOf returns origin's latest announcement, and whether one is held.
func (t *Topic) LatestOf(origin peer.ID) (Announcement, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.core.held.get(origin); e != nil {
		return e.clone(), true
	}
	return Announcement{}, false
}

// Holders returns the origins whose latest heads include head, this node
// among them if it announced head. They need not be connected or alive.
func (t *Topic) Holders(head []byte) []peer.ID {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.core.Holders(head)
}

// Peers returns the connected nodes on the topic, sorted by bytes. A peer that
// speaks only gossipsub is not listed.
func (t *Topic) Peers() []peer.ID {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.core.Peers()
}

// Stats returns the topic's current counts.
func (t *Topic) Stats() Stats {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.core.Stats()
}

func (t *Topic) onGossip(_ context.Context, from peer.ID, msg *pubsub.Message) pubsub.ValidationResult {
	if from == t.svc.host.ID() {
		return pubsub.ValidationAccept
	}
	if !t.tasks.Enter() {
		return pubsub.ValidationIgnore
	}
	defer t.tasks.Exit()
	switch result, err := t.receive(from, msg.Data, 0); {
	case err != nil && !errors.Is(err, ErrRejected):
		return pubsub.ValidationReject
	case result == refused:
		return pubsub.ValidationIgnore
	default:
		// Also if the repair path brought it first, or gossipsub would stop here.
		return pubsub.ValidationAccept
	}
}

// outcome is what became of a received announcement.
type outcome uint8

const (
	refused outcome = iota
	alreadyHeld
	taken
)

// receive checks an encoded announcement from either path and feeds it to the core.
func (t *Topic) receive(from peer.ID, data []byte, ttl int) (outcome, error) {
	var a Announcement
	err := a.UnmarshalBinary(data)
	if err == nil {
		err = t.core.check(a)
	}
	v := version{a.Origin, a.Timestamp, sha256.Sum256(data)}
	if err == nil && !t.holds(v) {
		if err = a.Verify(); err == nil {
			err = t.validate(a)
		}
	}
	if err != nil {
		t.countDrop(from, err)
		return refused, err
	}
	a.TTL = ttl

	t.mu.Lock()
	defer t.mu.Unlock()
	if t.deferEcho(from, a, v) {
		return refused, nil
	}
	defer t.dispatch()
	if t.core.Receive(from, a) {
		return taken, nil
	}
	if e := t.core.held.get(a.Origin); e != nil && e.version == v {
		return alreadyHeld, nil
	}
	return refused, nil
}

func (t *Topic) holds(v version) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.core.held.get(v.origin)
	return e != nil && e.version == v
}

func (t *Topic) validate(a Announcement) error {
	t.mu.Lock()
	validate := t.opts.validate
	t.mu.Unlock()
	if validate != nil {
		if err := validate(a); err != nil {
			return fmt.Errorf("%w: %w", ErrRejected, err)
		}
	}
	return nil
}

func (t *Topic) countDrop(from peer.ID, err error) {
	reason := reasonFor(err)
	log.Debugw("dropped an announcement", "topic", t.name, "peer", from, "reason", reason)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.core.drops[reason]++
}

// dispatch carries out what the core asked for. The caller holds the lock.
func (t *Topic) dispatch() {
	if own := t.core.own; own != t.out.latest {
		t.out.made(own, time.Now(), t.svc.cfg.AnnounceInterval)
		t.changed.Notify()
		wait.Signal(t.wake)
	}
	for _, e := range t.core.DrainEvents() {
		switch {
		case e.Kind == Received:
			t.changed.Notify()
		case e.Kind == Send && t.out.latest != nil && e.Announcement.Origin == t.core.id:
			if e.Announcement.Timestamp == t.out.latest.Timestamp {
				t.out.sends = append(t.out.sends, e)
			}
		case e.Kind == Send:
			t.queuePush(e)
		}
	}
}

func (t *Topic) wakeWaiters() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.changed.Notify()
}

// await calls done under the lock, at once and after each change, until it holds.
func (t *Topic) await(ctx context.Context, done func() bool) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	var held bool
	err := t.changed.Until(ctx, &t.mu, func() bool {
		held = done()
		return held || t.tasks.Cancelled()
	})
	if err == nil && !held {
		return ErrClosed
	}
	return err
}

// run does the topic's timed work.
func (t *Topic) run(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-t.wake:
		case <-timer.C:
		}
		t.mu.Lock()
		now := time.Now()
		announceAt := t.announceDue(now)
		repairAt := t.repairDue(now)
		t.mu.Unlock()
		t.publish()
		if next := earliest(repairAt, announceAt); !next.IsZero() {
			timer.Reset(time.Until(next))
		}
	}
}

// earliest treats the zero time as never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
