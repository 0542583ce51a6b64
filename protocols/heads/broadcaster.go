package heads

import (
	"bytes"
	"container/list"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/libp2p/go-libp2p/core/peer"
)

// maxKnownHolders bounds the peers remembered as having one announcement.
const maxKnownHolders = 16

// Config sets up a [Broadcaster]. A number below 1 means its default.
type Config struct {
	// Network and Topic go into each announcement; others are dropped.
	Network, Topic string
	// Timestamp is where the logical timestamp starts.
	Timestamp uint64

	Fanout     int // peers that an announcement is sent on to (3)
	TTL        int // times that it may be forwarded (6)
	SeenIDs    int // IDs remembered as seen (1,000)
	MaxOrigins int // origins held; only protected ones can exceed it (2,048)
	MaxBytes   int // encoded bytes held; only protected origins can exceed it (8 MiB)
	MaxEvents  int // pending events; the oldest is lost first (4,096)

	// Rand chooses peers. Nil means a randomly seeded source.
	Rand rand.Source
	// Sign completes this replica's announcements. Nil leaves them unsigned.
	Sign func(*Announcement) error
	// Protected names the origins that are never evicted.
	Protected func(peer.ID) bool
}

func orDefault[T ~int | ~int64](v, fallback T) T {
	if v > 0 {
		return v
	}
	return fallback
}

// Broadcaster is the gossip state machine for one topic. It has no socket,
// clock or goroutine, verifies no signature, and is not safe for concurrent use.
type Broadcaster struct {
	id        peer.ID
	cfg       Config
	rand      *rand.Rand
	timestamp uint64
	own       *entry // the last announcement made by this instance, or nil

	peers  []peer.ID // sorted
	held   table
	seen   *simplelru.LRU[ID, struct{}]
	known  *simplelru.LRU[ID, []peer.ID]
	events []Event
	drops  map[DropReason]uint64
}

// NewBroadcaster returns the state machine of the replica id.
func NewBroadcaster(id peer.ID, cfg Config) *Broadcaster {
	cfg.Fanout = orDefault(cfg.Fanout, 3)
	cfg.TTL = orDefault(cfg.TTL, 6)
	cfg.SeenIDs = orDefault(cfg.SeenIDs, 1000)
	cfg.MaxOrigins = orDefault(cfg.MaxOrigins, 2048)
	cfg.MaxBytes = orDefault(cfg.MaxBytes, 8<<20)
	cfg.MaxEvents = orDefault(cfg.MaxEvents, 4096)
	if cfg.Rand == nil {
		cfg.Rand = rand.NewPCG(rand.Uint64(), rand.Uint64())
	}
	// NewLRU fails only for a size below 1.
	seen, _ := simplelru.NewLRU[ID, struct{}](cfg.SeenIDs, nil)
	known, _ := simplelru.NewLRU[ID, []peer.ID](cfg.SeenIDs, nil)
	return &Broadcaster{
		id: id, cfg: cfg, rand: rand.New(cfg.Rand), timestamp: cfg.Timestamp,
		held: table{byOrigin: map[peer.ID]*list.Element{}},
		seen: seen, known: known, drops: map[DropReason]uint64{},
	}
}

// ID returns the replica's ID.
func (b *Broadcaster) ID() peer.ID { return b.id }

// AddPeer makes p a possible target of Send events. The replica itself is ignored.
func (b *Broadcaster) AddPeer(p peer.ID) {
	if i, found := slices.BinarySearch(b.peers, p); !found && p != b.id {
		b.peers = slices.Insert(b.peers, i, p)
	}
}

// RemovePeer undoes AddPeer. The heads that p announced stay.
func (b *Broadcaster) RemovePeer(p peer.ID) {
	if i, found := slices.BinarySearch(b.peers, p); found {
		b.peers = slices.Delete(b.peers, i, i+1)
	}
}

// Peers returns the peers, sorted by bytes.
func (b *Broadcaster) Peers() []peer.ID { return slices.Clone(b.peers) }

// Broadcast replaces this replica's heads and queues Send events for them.
func (b *Broadcaster) Broadcast(heads [][]byte) (Announcement, error) {
	e, err := b.announce(heads, b.timestamp)
	if err != nil {
		return Announcement{}, err
	}
	return e.clone(), nil
}

func (b *Broadcaster) announce(heads [][]byte, after uint64) (*entry, error) {
	heads, err := sortHeads(heads)
	if err != nil {
		return nil, err
	}
	if after == math.MaxUint64 {
		return nil, errors.New("this key has announced the highest timestamp on the topic: use another topic")
	}
	a := Announcement{Network: b.cfg.Network, Topic: b.cfg.Topic, Origin: b.id, Timestamp: after + 1, Heads: heads}
	if b.cfg.Sign != nil {
		if err := b.cfg.Sign(&a); err != nil {
			return nil, fmt.Errorf("sign announcement: %w", err)
		}
	}
	e, err := b.newEntry(a)
	if err != nil {
		return nil, err
	}
	b.timestamp, b.own = a.Timestamp, e
	b.store(e)
	b.send(e, b.cfg.TTL, "")
	return e, nil
}

// Receive takes an announcement, which the caller has verified, from the peer
// that forwarded it. It reports whether that replaced the origin's heads.
//
// A later announcement of this replica's own dates from before a restart. If
// the replica has broadcast since, it repeats its heads above that timestamp;
// if not, it takes the old heads like anyone else's.
func (b *Broadcaster) Receive(from peer.ID, a Announcement) bool {
	e, err := b.newEntry(a)
	if err != nil {
		b.drop(from, a, reasonFor(err))
		return false
	}
	if reason := b.refuse(e.version); reason != "" {
		b.NoteHas(from, e.version.id)
		b.drop(from, a, reason)
		return false
	}
	if a.Origin == b.id {
		if b.own != nil {
			if _, err := b.announce(b.own.Heads, a.Timestamp); err == nil {
				b.seen.Add(e.version.id, struct{}{})
			}
			b.drop(from, a, DropStale)
			return false
		}
		b.timestamp = max(b.timestamp, a.Timestamp)
	}
	if b.store(e); b.held.get(a.Origin) != e {
		return false // evicted at once: all other origins are protected
	}
	b.emit(Event{Kind: Received, Peer: from, Announcement: e.Announcement})
	if ttl := min(a.TTL, b.cfg.TTL); ttl > 0 {
		b.send(e, ttl-1, from)
	}
	return true
}

func (b *Broadcaster) newEntry(a Announcement) (*entry, error) {
	if err := b.check(a); err != nil {
		return nil, err
	}
	data, err := a.MarshalBinary()
	if err != nil {
		return nil, err
	}
	if len(data) > maxEncodedSize {
		return nil, ErrTooLarge
	}
	a.TTL = 0
	return &entry{Announcement: a.clone(), version: version{a.Origin, a.Timestamp, sha256.Sum256(data)}, size: len(data)}, nil
}

// check reads only the configuration, so the driver calls it without its lock.
func (b *Broadcaster) check(a Announcement) error {
	if a.Network != b.cfg.Network || a.Topic != b.cfg.Topic {
		return fmt.Errorf("%w: it is for another network or topic", ErrMalformed)
	}
	return checkHeads(a.Heads)
}

// refuse says why v is no news, or returns "".
func (b *Broadcaster) refuse(v version) DropReason {
	seen := b.seen.Contains(v.id)
	switch {
	case !b.held.lacks(v) && seen:
		return DropDuplicate
	case !b.held.lacks(v):
		return DropStale
	case seen && b.held.get(v.origin) == nil && !b.protected(v.origin):
		// Its origin was evicted. Having seen the ID must not keep out an origin
		// that has become protected, nor pin one to older heads.
		return DropDuplicate
	}
	return ""
}

func (b *Broadcaster) protected(origin peer.ID) bool {
	return origin == b.id || b.cfg.Protected != nil && b.cfg.Protected(origin)
}

// store holds e, then evicts the unprotected origins that were quiet longest.
func (b *Broadcaster) store(e *entry) {
	b.seen.Add(e.version.id, struct{}{})
	b.held.put(e)
	for old := range b.held.all() {
		if b.held.len() <= b.cfg.MaxOrigins && b.held.bytes <= b.cfg.MaxBytes {
			break
		}
		if !b.protected(old.Origin) {
			b.held.remove(old.Origin)
			b.drops[DropEvicted]++
		}
	}
}

// wanted picks from a peer's inventory the origins to ask for. It asks for no
// stranger that would evict another, or two full tables would trade them for ever.
func (b *Broadcaster) wanted(offered []version) []peer.ID {
	room := b.cfg.MaxOrigins - b.held.len()
	if b.held.bytes > 0 && b.held.bytes+maxEncodedSize > b.cfg.MaxBytes {
		room = 0
	}
	var want []peer.ID
	for _, v := range offered {
		if b.refuse(v) != "" {
			continue
		}
		if b.held.get(v.origin) == nil && !b.protected(v.origin) {
			if room <= 0 {
				continue
			}
			room--
		}
		want = append(want, v.origin)
	}
	return want
}

// NoteHas records that p has the announcement id, so that no Send for it names p.
func (b *Broadcaster) NoteHas(p peer.ID, id ID) {
	if holders, _ := b.known.Peek(id); len(holders) < maxKnownHolders && !slices.Contains(holders, p) {
		b.known.Add(id, append(holders, p))
	}
}

func (b *Broadcaster) has(p peer.ID, id ID) bool {
	holders, _ := b.known.Peek(id)
	return slices.Contains(holders, p)
}

func (b *Broadcaster) send(e *entry, ttl int, forwarder peer.ID) {
	a := e.Announcement
	a.TTL = ttl
	skip := func(p peer.ID) bool { return p == forwarder || p == a.Origin || b.has(p, e.version.id) }
	for _, p := range b.pick(b.cfg.Fanout, skip) {
		b.emit(Event{Kind: Send, Peer: p, Announcement: a})
	}
}

// pick draws up to n peers uniformly from those not skipped.
func (b *Broadcaster) pick(n int, skip func(peer.ID) bool) []peer.ID {
	peers := slices.DeleteFunc(b.Peers(), skip)
	n = min(n, len(peers))
	for i := range n {
		j := i + b.rand.IntN(len(peers)-i)
		peers[i], peers[j] = peers[j], peers[i]
	}
	return peers[:n]
}

// PeerHeads returns origin's latest heads, and whether an announcement of it is held.
func (b *Broadcaster) PeerHeads(origin peer.ID) ([][]byte, bool) {
	if e := b.held.get(origin); e != nil {
		return cloneHeads(e.Heads), true
	}
	return nil, false
}

// Latest returns each origin's latest announcement, sorted by origin.
func (b *Broadcaster) Latest() []Announcement {
	out := make([]Announcement, 0, b.held.len())
	for _, origin := range b.held.origins() {
		out = append(out, b.held.get(origin).clone())
	}
	return out
}

// Holders returns the origins whose latest heads include head, sorted by
// bytes. This replica is one if it announced head.
func (b *Broadcaster) Holders(head []byte) []peer.ID {
	var holders []peer.ID
	for e := range b.held.all() {
		if _, found := slices.BinarySearchFunc(e.Heads, head, bytes.Compare); found {
			holders = append(holders, e.Origin)
		}
	}
	slices.Sort(holders)
	return holders
}

// Stats returns the current counts.
func (b *Broadcaster) Stats() Stats {
	return Stats{
		Peers: len(b.peers), Origins: b.held.len(), Bytes: b.held.bytes, SeenIDs: b.seen.Len(),
		PendingEvents: len(b.events), Timestamp: b.timestamp, Drops: maps.Clone(b.drops),
	}
}
