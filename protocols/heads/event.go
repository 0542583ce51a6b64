package heads

import (
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"
)

// EventKind says what an [Event] asks or reports.
type EventKind uint8

// The kinds of event.
const (
	Send     EventKind = iota + 1 // pass the announcement to Peer
	Received                      // the origin's heads were replaced
	Dropped                       // the announcement was not taken, for Reason
)

// String returns the kind's name in lower case.
func (k EventKind) String() string {
	if k < Send || k > Dropped {
		return fmt.Sprintf("kind(%d)", uint8(k))
	}
	return [...]string{"send", "received", "dropped"}[k-Send]
}

// Event is an output of a [Broadcaster].
type Event struct {
	Kind EventKind
	// Peer is the target of a Send, and otherwise the forwarder.
	Peer peer.ID
	// Announcement shares memory with the Broadcaster: do not change its slices.
	Announcement Announcement
	Reason       DropReason
}

// DropReason says why something was dropped.
type DropReason string

// The reasons counted in [Stats].
const (
	DropDuplicate DropReason = "duplicate" // its ID was seen before
	DropStale     DropReason = "stale"     // no newer than the one held for its origin
	DropTooLarge  DropReason = "too_large" // over the limits of an announcement
	DropMalformed DropReason = "malformed" // not canonical, or for another network or topic
	DropSignature DropReason = "signature" // not signed by its origin
	DropRejected  DropReason = "rejected"  // refused by the function given to WithValidator
	DropEvicted   DropReason = "evicted"   // an origin was forgotten to stay within the bounds
	DropOverflow  DropReason = "overflow"  // an event was lost because nobody polled
)

// String returns the reason as metrics label it.
func (r DropReason) String() string { return string(r) }

func reasonFor(err error) DropReason {
	switch {
	case errors.Is(err, ErrTooLarge):
		return DropTooLarge
	case errors.Is(err, ErrBadSignature):
		return DropSignature
	case errors.Is(err, ErrRejected):
		return DropRejected
	default:
		return DropMalformed
	}
}

// Stats describes one topic's state.
type Stats struct {
	Peers         int
	Origins       int
	Bytes         int // encoded size of the announcements held
	SeenIDs       int
	PendingEvents int
	Timestamp     uint64 // this node's logical timestamp
	Drops         map[DropReason]uint64
}

// HasPendingEvents reports whether PollEvent would return one.
func (b *Broadcaster) HasPendingEvents() bool { return len(b.events) > 0 }

// PollEvent takes the oldest pending event.
func (b *Broadcaster) PollEvent() (Event, bool) {
	if len(b.events) == 0 {
		return Event{}, false
	}
	e := b.events[0]
	b.events[0] = Event{}
	b.events = b.events[1:]
	return e, true
}

// DrainEvents takes all pending events, oldest first.
func (b *Broadcaster) DrainEvents() []Event {
	events := b.events
	b.events = nil
	return events
}

// emit makes room by losing the oldest event, which later ones supersede.
func (b *Broadcaster) emit(e Event) {
	if len(b.events) >= b.cfg.MaxEvents {
		b.PollEvent()
		b.drops[DropOverflow]++
	}
	b.events = append(b.events, e)
}

func (b *Broadcaster) drop(from peer.ID, a Announcement, reason DropReason) {
	b.drops[reason]++
	b.emit(Event{Kind: Dropped, Peer: from, Announcement: a, Reason: reason})
}
