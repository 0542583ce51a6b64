package peerstore

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

// RecordIDSize is the length of a RecordID.
const RecordIDSize = 16

// RecordID is the start of the SHA-256 of a card's or a binding's signed part.
type RecordID [RecordIDSize]byte

// Topic stands for a validator key where many are listed: the first 8 bytes,
// big-endian, of the SHA-256 of its scheme:hex form.
type Topic uint64

func topicOf(key Key) Topic {
	sum := sha256.Sum256([]byte(key.String()))
	return Topic(binary.BigEndian.Uint64(sum[:]))
}

// Record is a card, or a binding that no held card carries, in the form in
// which package membership spreads it. Applications need not handle records.
type Record struct {
	ID RecordID
	// Topic is that of the key which it claims or binds.
	Topic Topic
	// Peer is a card's signer. It is empty for a binding.
	Peer peer.ID
	// Data is the wire form; a binding's starts with 0xff. Do not change it.
	Data []byte
}

// Interest says which records a node wants.
type Interest struct {
	// Topics are sorted, and shared: do not change them.
	Topics []Topic
	// All asks for the records of every other key too.
	All bool
}

// Covers reports whether records on topic are wanted.
func (i Interest) Covers(topic Topic) bool {
	_, found := slices.BinarySearch(i.Topics, topic)
	return i.All || found
}

// Equal reports whether the two are the same.
func (i Interest) Equal(other Interest) bool {
	return i.All == other.All && slices.Equal(i.Topics, other.Topics)
}

// Interest returns the records that this node wants: those of its set, the
// keys in grace and its own key. A node that is not in its own set may be a
// mere relay between those who are, so it wants all.
func (s *Store) Interest() Interest {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.interest == nil {
		s.currentView() // it sets the alarm that ends grace periods
		s.interest = &Interest{All: s.reg.member(s.own.key) == nil}
		for _, m := range s.reg.members {
			s.interest.Topics = append(s.interest.Topics, m.topic)
		}
		if s.interest.All && !s.own.key.IsZero() {
			s.interest.Topics = append(s.interest.Topics, topicOf(s.own.key))
		}
		slices.Sort(s.interest.Topics)
	}
	return *s.interest
}

// RecordsChanged returns a channel that is closed when the records or the
// interest next change.
func (s *Store) RecordsChanged() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.news == nil {
		s.news = make(chan struct{})
	}
	return s.news
}

func (s *Store) notify() {
	if s.news != nil {
		close(s.news)
		s.news = nil
	}
}

// Records returns the records that became news since the call that returned
// cursor, or all that are held if cursor is 0. It leaves out those that keep
// refuses; keep may be nil, and must not call the Store.
func (s *Store) Records(cursor uint64, keep func(Record) bool) (records []Record, next uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	add := func(st *stamp, id peer.ID) {
		if rec := (Record{st.id(), st.topic, id, st.data}); keep == nil || keep(rec) {
			records = append(records, rec)
		}
	}
	for _, b := range s.reg.bindings {
		if b.change >= cursor && !s.reg.cards[b.Peer].carries(b) {
			add(&b.stamp, "")
		}
	}
	for id, c := range s.reg.cards {
		if c.change >= cursor {
			add(&c.stamp, id)
		}
	}
	return records, s.reg.changes + 1
}

// OwnRecord returns this node's card. Its Data is nil if the node claims no key.
func (s *Store) OwnRecord() Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.reg.cards[s.ID()]; c != nil {
		return Record{c.id(), c.topic, c.peer, c.data}
	}
	return Record{}
}

// Missing returns those of ids that name no held record.
func (s *Store) Missing(ids []RecordID) (missing []RecordID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range ids {
		if _, ok := s.reg.held[id]; !ok {
			missing = append(missing, id)
		}
	}
	return missing
}

// AddRecord verifies and takes in a record that the peer from sent, unless it
// is old. It returns the record's ID, and the work that it took without doing
// anything for the validator set, in Ed25519 signature checks. The caller
// limits that waste, which is also set beside an error.
func (s *Store) AddRecord(data []byte, from peer.ID) (id RecordID, waste int, err error) {
	in, err := parseArrival(data, len(data) > 0 && data[0] == bindingTag[0])
	if err != nil {
		return id, 1, err
	}
	out, err := s.add(in, false, in.card != nil && in.card.peer == from)
	if !out.entries {
		waste = in.cost()
	}
	if in.card != nil {
		return in.card.id(), waste, err
	}
	return in.binding.id(), waste, err
}
