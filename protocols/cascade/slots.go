package cascade

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/protocols/cascade/internal/pb"
)

// follower is what a follower last said. The Relay has the slot that results.
type follower struct {
	applied, confirmed uint64
	preferred          bool
	stored             bool     // the state file has this slot, or a lower one
	session            *feeding // nil while it is absent
	absentSince        time.Time
}

// feeding is one stream to a follower. The log's mutex guards it.
type feeding struct {
	stop  context.CancelFunc
	sent  uint64
	heard time.Time
	// A spare seat is lent until the follower has applied lentUntil.
	lent      bool
	lentUntil uint64
}

// placeLocked sets a follower's slot to what it may hold, and reports whether
// that is more than before.
func (l *Log) placeLocked(id peer.ID) (lowered bool) {
	f := l.followers[id]
	hold := f.confirmed
	if hold < l.lagFloor {
		hold = f.applied // a relay is not cut off for its leaf's sake
	}
	lapsed := hold < l.lagFloor || f.applied < lastOf(l.base)
	if lapsed && f.session == nil {
		l.removeLocked(id)
		return false
	}
	hold = max(hold, lastOf(l.base))
	switch slot, ok := l.relay.Slot(id); {
	case lapsed && !ok, !lapsed && ok && hold == slot.Confirmed:
		return false
	case lapsed:
		l.relay.Unregister(id)
	case ok && hold > slot.Confirmed:
		l.relay.RecordAck(id, hold)
	default: // a Relay's slot never moves back, so it is replaced
		l.relay.Unregister(id)
		l.relay.Register(id, hold)
		lowered = true
	}
	l.stale = true
	l.ackDue.ring()
	return lowered
}

func (l *Log) removeLocked(id peer.ID) {
	if f := l.followers[id]; f != nil && f.session != nil {
		f.session.stop()
	}
	delete(l.followers, id)
	l.relay.Unregister(id)
	l.stale = true
	l.ackDue.ring()
}

// seatLocked reports whether there is room to stream to id, and whom that
// would displace.
func (l *Log) seatLocked(id peer.ID, preferred bool) (displaced peer.ID, ok bool) {
	seated := 0
	for other, f := range l.followers {
		if f.session == nil || other == id {
			continue
		}
		seated++
		// The stranger that is furthest ahead finds another feeder most easily.
		if !f.preferred && (displaced == "" || f.applied > l.followers[displaced].applied) {
			displaced = other
		}
	}
	if seated < l.svc.cfg.MaxFollowers {
		return "", true
	}
	return displaced, preferred && displaced != ""
}

func (l *Log) seatedLocked() (seated int) {
	for _, f := range l.followers {
		if f.session != nil {
			seated++
		}
	}
	return seated
}

func (l *Log) preferred(v view, id peer.ID) bool {
	return v.cfg.active(id) || l.svc.cfg.Preferred != nil && l.svc.cfg.Preferred(id)
}

// leaveLocked ends a follower's stream. Its slot stays.
func (l *Log) leaveLocked(id peer.ID) {
	f := l.followers[id]
	if f == nil || f.session == nil {
		return
	}
	f.session.stop()
	f.session, f.absentSince = nil, time.Now()
	l.stale = true
	l.placeLocked(id)

	// Past the cap, strangers go first, and of those the longest absent.
	var absent []peer.ID
	for id, f := range l.followers {
		if f.session == nil {
			absent = append(absent, id)
		}
	}
	slices.SortFunc(absent, func(a, b peer.ID) int {
		fa, fb := l.followers[a], l.followers[b]
		switch {
		case fa.preferred == fb.preferred:
			return fa.absentSince.Compare(fb.absentSince)
		case fa.preferred:
			return 1
		}
		return -1
	})
	for _, id := range absent[:max(0, len(absent)-l.svc.cfg.MaxAbsentSlots)] {
		l.removeLocked(id)
	}
}

func (l *Log) stopFeedingLocked() {
	for id := range l.followers {
		l.leaveLocked(id)
	}
}

var errFalseAck = errors.New("the ack is beyond what was sent, or goes back")

func (l *Log) acknowledge(id peer.ID, session *feeding, ack *pb.Ack) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	f := l.followers[id]
	switch {
	case f == nil || f.session != session:
		return context.Canceled
	case ack.Applied > session.sent || ack.Applied < f.applied || ack.Confirmed > ack.Applied:
		return errFalseAck
	case l.tip != nil && ack.Applied == l.tip.Last && string(ack.Digest) != string(l.tip.Digest[:]):
		return errors.New("the ack has another digest than what was sent")
	}
	session.heard = time.Now()
	l.stale = l.stale || f.applied != ack.Applied
	f.applied, f.confirmed = ack.Applied, ack.Confirmed
	if l.placeLocked(id) {
		f.stored = false
		l.saveDue.ring()
	}
	if session.lent && ack.Applied >= session.lentUntil {
		if session.lent = false; l.seatedLocked() > l.svc.cfg.MaxFollowers {
			l.leaveLocked(id)
		}
	}
	return nil
}

func (l *Log) slotsLocked() []SlotStatus {
	var slots []SlotStatus
	for _, id := range slices.Sorted(maps.Keys(l.followers)) {
		f := l.followers[id]
		s := SlotStatus{ID: id, Applied: f.applied, Confirmed: f.confirmed, Connected: f.session != nil, Lapsed: true}
		if slot, ok := l.relay.Slot(id); ok {
			s.Confirmed, s.Lapsed = slot.Confirmed, false
		}
		if !s.Connected {
			s.AbsentSince = f.absentSince
		}
		slots = append(slots, s)
	}
	return slots
}

// Holders returns the connected followers of this node that have synced the
// bookmark's record and so can serve it, sorted.
func (l *Log) Holders(b Bookmark) []peer.ID {
	l.mu.Lock()
	defer l.mu.Unlock()
	if reached, _ := l.reached(l.viewLocked(), b); !reached {
		return nil
	}
	var holders []peer.ID
	for _, s := range l.slotsLocked() {
		if s.Connected && s.Applied >= b.LSN {
			holders = append(holders, s.ID)
		}
	}
	return holders
}

// DropSlot forgets a follower's slot, so that it holds no records. A follower
// that is still running makes a new one.
func (l *Log) DropSlot(id peer.ID) error {
	if l.lock(l.svc.ctx, l.pruning) != nil {
		return ErrClosed
	}
	defer l.pruning.release()
	l.mu.Lock()
	_, ok := l.followers[id]
	l.removeLocked(id)
	l.mu.Unlock()
	if !ok {
		return fmt.Errorf("log %q: a slot for %s was %w: the log's status lists its slots", l.name, id, ErrNotFound)
	}
	return l.update(nil)
}
