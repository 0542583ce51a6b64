package cascade

import (
	"maps"
	"slices"
	"sort"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Slot is a feeder's account of one follower.
type Slot struct {
	ID peer.ID
	// Confirmed is synced on the follower and on every node below it. Sent
	// has been handed to the network.
	Confirmed, Sent uint64
}

// Relay keeps one node's slots and frontiers for one log. It does no I/O, is
// not safe for concurrent use, and believes its caller.
type Relay struct {
	id      peer.ID
	applied uint64
	slots   map[peer.ID]Slot
}

// NewRelay returns a Relay that has applied nothing and has no slots.
func NewRelay(id peer.ID) *Relay { return &Relay{id: id, slots: map[peer.ID]Slot{}} }

// ID returns the node's own peer ID.
func (r *Relay) ID() peer.ID { return r.id }

// RecordApplied notes that records up to lsn are synced here. It never moves back.
func (r *Relay) RecordApplied(lsn uint64) { r.applied = max(r.applied, lsn) }

// Applied returns the highest LSN that is synced here.
func (r *Relay) Applied() uint64 { return r.applied }

// Register makes a slot at start, or moves an existing one forward to it, and
// returns its Confirmed.
func (r *Relay) Register(id peer.ID, start uint64) uint64 {
	s := r.slots[id]
	s = Slot{ID: id, Confirmed: max(s.Confirmed, start), Sent: max(s.Sent, start)}
	r.slots[id] = s
	return s.Confirmed
}

// Unregister removes a slot and reports whether there was one.
func (r *Relay) Unregister(id peer.ID) bool {
	_, ok := r.slots[id]
	delete(r.slots, id)
	return ok
}

// RecordAck raises a slot's Confirmed, and its Sent if that is lower. An
// unknown ID is ignored.
func (r *Relay) RecordAck(id peer.ID, lsn uint64) {
	if _, ok := r.slots[id]; ok {
		r.Register(id, lsn)
	}
}

// NoteForwarded raises a slot's Sent. An unknown ID is ignored.
func (r *Relay) NoteForwarded(id peer.ID, lsn uint64) {
	if s, ok := r.slots[id]; ok && lsn > s.Sent {
		s.Sent = lsn
		r.slots[id] = s
	}
}

// Downstreams returns the IDs of all slots, sorted by bytes.
func (r *Relay) Downstreams() []peer.ID { return slices.Sorted(maps.Keys(r.slots)) }

// DownstreamCount returns the number of slots.
func (r *Relay) DownstreamCount() int { return len(r.slots) }

// Slot returns a copy of one slot.
func (r *Relay) Slot(id peer.ID) (Slot, bool) {
	s, ok := r.slots[id]
	return s, ok
}

// UpstreamConfirmed returns the least of Applied and every slot's Confirmed:
// what this node and all below it no longer need from above.
func (r *Relay) UpstreamConfirmed() uint64 {
	least := r.applied
	for _, s := range r.slots {
		least = min(least, s.Confirmed)
	}
	return least
}

// UpstreamBookmark returns UpstreamConfirmed with the given term.
func (r *Relay) UpstreamBookmark(term uint64) Bookmark {
	return Bookmark{Term: term, LSN: r.UpstreamConfirmed()}
}

// VisibleFrontier returns the lesser of Applied and a slot's Confirmed.
func (r *Relay) VisibleFrontier(id peer.ID) (uint64, bool) {
	s, ok := r.slots[id]
	return min(r.applied, s.Confirmed), ok
}

// CanServe reports whether a slot exists and its frontier reaches the bookmark's LSN.
func (r *Relay) CanServe(id peer.ID, bookmark Bookmark) bool {
	frontier, ok := r.VisibleFrontier(id)
	return ok && frontier >= bookmark.LSN
}

// RecordsToForward returns the part of an ascending list with
// since < LSN <= Applied. The result shares the list's memory.
func (r *Relay) RecordsToForward(since uint64, available []Record) []Record {
	end := sort.Search(len(available), func(i int) bool { return available[i].LSN > r.applied })
	start := sort.Search(end, func(i int) bool { return available[i].LSN > since })
	return available[start:end:end]
}

// Clone returns a deep copy.
func (r *Relay) Clone() *Relay {
	return &Relay{id: r.id, applied: r.applied, slots: maps.Clone(r.slots)}
}
