// Package core holds the rules of coded broadcast: what a node stores, forwards,
// asks for and delivers. It has no socket, clock or goroutine, and is not safe
// for concurrent use. Its driver hands it what arrives, and asks it what to send
// at the moment when a stream has room.
package core

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	libp2p "github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/codeword"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/flow"
)

// Retention is how long a message is kept after a piece of it last came or went.
const Retention = 30 * time.Second

var (
	// ErrInvalid means that a peer sent what no honest one sends.
	ErrInvalid = errors.New("invalid coded message")
	// ErrFull means that this node's earlier messages still take all its room.
	ErrFull = errors.New("earlier coded messages are still on their way: try again later")
)

// Config is what does not change while a node runs.
type Config struct {
	Network string
	NodeKey crypto.PrivKey
	// Run tells this run of the node from its others. A later one should be higher.
	Run        uint64
	MaxPayload int
	// OriginBytes and TotalBytes bound the memory for pieces.
	OriginBytes, TotalBytes int
	// Budget bounds them together with the node's other traffic.
	Budget *flow.Budget
	// Wake says that Tick or NextJob has something new to do. It must not block.
	Wake func()
}

// Set is the validator set as this node sees it.
type Set struct {
	Self peerstore.Key
	// Others counts the validators besides an origin.
	Others int
	// Speaker returns the key that a node speaks for.
	Speaker func(libp2p.ID) (peerstore.Key, bool)
	// Has reports whether a key is in the set, or in its grace period.
	Has func(peerstore.Key) bool
}

// Counts is what has happened since the start.
type Counts struct {
	Sent, SentAsCopies, Delivered, Decoded, Repaired       uint64
	PiecesSent, CopiesSent, PiecesStored, PiecesUnused     uint64
	Invalid, Miscoded, Incomplete, Evicted                 uint64
	UnknownOrigin, Unexpected, TooLarge, TooFewRelays, Old uint64
	NoRoom                                                 uint64
}

// Oversize is a message that was refused for its size.
type Oversize struct {
	At     time.Time
	Origin peerstore.Key
	Size   int
}

// Core is one node's state.
type Core struct {
	cfg      Config
	set      Set
	expected map[peerstore.Key]bool // nil: everybody
	rand     *rand.Rand
	counts   Counts
	oversize Oversize

	store    store
	peers    map[peerstore.Key]*peer
	queues   []*Queue
	jobs     []*message // have enough pieces, and wait to be decoded
	sequence uint64
}

// New returns a Core that knows no validator.
func New(cfg Config) *Core {
	c := &Core{cfg: cfg, rand: rand.New(rand.NewPCG(cfg.Run, 0)), peers: map[peerstore.Key]*peer{}}
	c.store = newStore(cfg, &c.counts)
	return c
}

// Counts returns the counters, and the memory that pieces hold or are promised.
func (c *Core) Counts() (counts Counts, heldBytes int) { return c.counts, c.store.bytes }

// LastTooLarge returns the latest message above MaxPayload.
func (c *Core) LastTooLarge() Oversize { return c.oversize }

// Sending reports whether a message of this node's own still depends on it.
func (c *Core) Sending(now time.Time) bool {
	o := c.store.byKey[c.set.Self]
	return o != nil && slices.ContainsFunc(o.messages, func(m *message) bool { return m.body != nil && !m.spare(now) })
}

// SetValidators replaces the set, and forgets the validators that have left it.
func (c *Core) SetValidators(set Set) {
	c.set = set
	for key, p := range c.peers {
		if !set.Has(key) {
			c.Disconnect(p.queue)
			delete(c.peers, key)
			for m := range c.store.all() {
				delete(m.contacts, p)
			}
		}
	}
	c.store.resize(set)
}

// Expect limits the origins whose pieces are stored and forwarded; nil means
// all. The headers of the others are kept, so that their messages can be
// fetched once they are expected.
func (c *Core) Expect(origins []peerstore.Key) {
	c.expected = nil
	if origins != nil {
		c.expected = make(map[peerstore.Key]bool, len(origins))
		for _, key := range origins {
			c.expected[key] = true
		}
	}
	for m := range c.store.all() {
		if m.unexpected && c.expects(m.origin) {
			m.unexpected, m.repair.due = false, time.Time{}
			c.cfg.Wake()
		}
	}
}

func (c *Core) expects(o *origin) bool { return c.expected == nil || c.expected[o.key] }

// Plan chooses the shape of a payload for so many live validators, and makes
// room for it. With too few to pass for relays, they get copies.
func (c *Core) Plan(now time.Time, size, live int) (codeword.Shape, error) {
	if c.tooFew(live) {
		live = 0
	}
	shape := codeword.Plan(size, live)
	o, cost := c.store.origin(c.set.Self), c.cost(shape, true)
	if !c.store.takesOwn(now, o) || !c.store.take(now, o, cost) {
		return shape, ErrFull
	}
	c.store.give(o, cost)
	return shape, nil
}

// tooFew bounds what a relay uploads to four times the payload.
func (c *Core) tooFew(relays int) bool { return 2*relays < c.set.Others }

// Publish signs a codeword and starts to send it: share i to targets[i], or
// copies to each of them.
func (c *Core) Publish(now time.Time, word *codeword.Codeword, targets []peerstore.Key) error {
	c.sequence++
	h := &header{
		Origin: name(c.set.Self), Run: c.cfg.Run, Sequence: c.sequence,
		Shape: word.Shape, PayloadRoot: word.Payload.Tree.Root(), SharesRoot: word.SharesRoot,
	}
	if err := h.Sign(c.cfg.Network, c.cfg.NodeKey); err != nil {
		return err
	}
	o := c.store.origin(c.set.Self)
	b := &body{cost: c.cost(word.Shape, true), payload: word.Payload, targets: make(map[peerstore.Key]*codeword.Share, len(targets))}
	if !c.store.takesOwn(now, o) || !c.store.take(now, o, b.cost) {
		return ErrFull
	}
	m := c.store.add(now, o, h.ID(c.cfg.Network), h)
	if m == nil {
		c.store.give(o, b.cost)
		return ErrFull
	}
	m.body, m.own, m.delivered = b, true, true
	for i, key := range targets {
		if b.targets[key] = nil; word.Relays > 0 {
			b.targets[key] = &word.Shares[i]
		}
	}
	if c.counts.Sent++; word.Relays == 0 {
		c.counts.SentAsCopies++
	} else {
		b.front = newFront(word.Shape)
	}
	for _, q := range c.queues {
		c.offer(now, m, q)
	}
	c.cfg.Wake()
	return nil
}

// cost is the most memory that a message's body comes to hold.
func (c *Core) cost(shape codeword.Shape, own bool) int {
	pieces := shape.Pieces + shape.ShareLength()
	if own {
		pieces = shape.Total()
	}
	return pieces*(shape.PieceSize()+codeword.PieceOverhead) + c.set.Others*bitsLength(shape.Pieces)
}

// Tick drops what is too old and asks for what is late. It returns when it is
// next needed, or the zero time if not before Wake.
func (c *Core) Tick(now time.Time) (next time.Time) {
	soonest := func(t time.Time) {
		if next.IsZero() || t.Before(next) {
			next = t
		}
	}
	for _, o := range c.store.origins {
		busy := false // with an older message, whose pieces are sent first
		for _, m := range slices.Clone(o.messages) {
			expiry := m.touched.Add(Retention)
			if !now.Before(expiry) {
				c.store.drop(m)
				continue
			}
			soonest(expiry)
			if m.body != nil && m.body.front.holdsBack() {
				if stalled := m.touched.Add(patience(m.Shape)); now.Before(stalled) {
					soonest(stalled)
				} else {
					m.body.front.open = m.ShareLength()
					c.resume(m)
				}
			}
			if m.delivered {
				continue
			}
			if !now.Before(m.repair.due) {
				c.review(now, m, busy)
			}
			busy = busy || m.repair.thriving
			soonest(m.repair.due)
		}
	}
	return next
}

// Close frees everything.
func (c *Core) Close() {
	for _, m := range slices.Collect(c.store.all()) {
		c.store.release(m)
	}
}
