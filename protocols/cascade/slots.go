package cascade

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// slots is the rules for a feeder's followers: whom it streams to, and which
// records each holds back from pruning. It has no I/O, clock or lock.
type slots struct {
	maxSeated, maxAbsent int
	expiry               time.Duration

	followers map[peer.ID]*downstream
	// holds has a slot for each follower that keeps records from being pruned.
	// seated has one for each that has a stream, at what it has synced itself.
	holds, seated *Relay
	base          uint64 // the last record pruned
	lagFloor      uint64 // a slot below it is beyond the lag cap
}

// downstream is what a follower last said.
type downstream struct {
	applied, confirmed uint64
	preferred          bool
	session            *session // nil while it is absent
	absentSince        time.Time
}

// session is one stream to a follower.
type session struct {
	stop func()
	// A spare seat is lent until the follower has applied lentUntil.
	lent      bool
	lentUntil uint64
}

func newSlots(self peer.ID, cfg Config) *slots {
	return &slots{
		maxSeated: cfg.MaxFollowers, maxAbsent: cfg.MaxAbsentSlots, expiry: cfg.SlotExpiry,
		followers: map[peer.ID]*downstream{}, holds: NewRelay(self), seated: NewRelay(self),
	}
}

// cover notes that the log has the records above base, up to applied.
func (s *slots) cover(base, applied uint64) {
	s.base = base
	s.holds.RecordApplied(applied)
	s.seated.RecordApplied(applied)
}

// reset forgets every follower and position, for a log that is cut back.
func (s *slots) reset() {
	for id := range s.followers {
		s.remove(id)
	}
	s.holds, s.seated, s.lagFloor = NewRelay(s.holds.ID()), NewRelay(s.holds.ID()), 0
}

// put gives a follower a slot, in place of any that it had.
func (s *slots) put(id peer.ID, f downstream) {
	s.remove(id)
	if s.followers[id] = &f; f.session != nil {
		s.seated.Register(id, f.applied)
	}
	s.place(id)
}

// place sets a follower's slot to what it may hold, and reports whether that is
// more than before.
func (s *slots) place(id peer.ID) (lowered bool) {
	f := s.followers[id]
	hold := f.confirmed
	if hold < s.lagFloor {
		hold = f.applied // a relay is not cut off for its leaf's sake
	}
	lapsed := hold < s.lagFloor || f.applied < s.base
	hold = max(hold, s.base)
	switch slot, ok := s.holds.Slot(id); {
	case lapsed && f.session == nil:
		s.remove(id)
	case lapsed:
		s.holds.Unregister(id)
	case ok && hold >= slot.Confirmed:
		s.holds.RecordAck(id, hold)
	default: // a Relay's slot never moves back, so it is replaced
		s.holds.Unregister(id)
		s.holds.Register(id, hold)
		return true
	}
	return false
}

// remove ends a follower's stream and its slot, and reports whether it had one.
func (s *slots) remove(id peer.ID) bool {
	f := s.followers[id]
	if s.seated.Unregister(id) {
		f.session.stop()
	}
	delete(s.followers, id)
	s.holds.Unregister(id)
	return f != nil
}

// sessionOf returns a follower's stream, or nil.
func (s *slots) sessionOf(id peer.ID) *session {
	if f := s.followers[id]; f != nil {
		return f.session
	}
	return nil
}

// admit reports whether there is room to stream to a follower, and if it comes
// with a session, seats it. A preferred one displaces a stranger. A stranded one
// gets a spare seat, or records that only this node has kept would never reach
// the follower that it keeps them for.
func (s *slots) admit(id peer.ID, f downstream, stranded bool, now time.Time) bool {
	others := without(s.seated.Downstreams(), id)
	strangers := slices.DeleteFunc(slices.Clone(others), func(id peer.ID) bool { return s.followers[id].preferred })
	var displaced peer.ID
	switch {
	case len(others) < s.maxSeated:
	case f.preferred && len(strangers) > 0:
		// The stranger that is furthest ahead finds another feeder most easily.
		displaced = slices.MaxFunc(strangers, func(a, b peer.ID) int { return cmp.Compare(s.followers[a].applied, s.followers[b].applied) })
	case stranded && f.session != nil && s.seated.DownstreamCount() <= s.maxSeated:
		f.session.lent, f.session.lentUntil = true, s.seated.Applied()
	default:
		return false
	}
	if f.session != nil {
		s.put(id, f)
		s.leave(displaced, now)
	}
	return true
}

// leave ends a follower's stream. Its slot stays.
func (s *slots) leave(id peer.ID, now time.Time) {
	if !s.seated.Unregister(id) {
		return
	}
	f := s.followers[id]
	f.session.stop()
	f.session, f.absentSince = nil, now
	s.place(id)

	// Past the cap, strangers go first, and of those the longest absent.
	absent := slices.DeleteFunc(s.holds.Downstreams(), func(id peer.ID) bool { return s.sessionOf(id) != nil })
	slices.SortFunc(absent, func(a, b peer.ID) int {
		switch fa, fb := s.followers[a], s.followers[b]; {
		case fa.preferred == fb.preferred:
			return fa.absentSince.Compare(fb.absentSince)
		case fa.preferred:
			return 1
		}
		return -1
	})
	for _, id := range absent[:max(0, len(absent)-s.maxAbsent)] {
		s.remove(id)
	}
}

// forward reports whether the batch that ends at last may go to a follower now,
// and counts it as sent.
func (s *slots) forward(id peer.ID, on *session, last uint64) bool {
	slot, _ := s.seated.Slot(id)
	due := s.sessionOf(id) == on && len(s.seated.RecordsToForward(slot.Sent, []Record{{LSN: last}})) > 0
	if due {
		s.seated.NoteForwarded(id, last)
	}
	return due
}

var errFalseAck = errors.New("the ack is beyond what was sent, or goes back")

// acknowledge takes a follower's positions, and reports whether its slot now holds more.
func (s *slots) acknowledge(id peer.ID, on *session, applied, confirmed uint64, now time.Time) (lowered bool, err error) {
	switch slot, _ := s.seated.Slot(id); {
	case s.sessionOf(id) != on:
		return false, context.Canceled
	case applied > slot.Sent || applied < slot.Confirmed || confirmed > applied:
		return false, errFalseAck
	}
	s.seated.RecordAck(id, applied)
	s.followers[id].applied, s.followers[id].confirmed = applied, confirmed
	lowered = s.place(id)
	if on.lent && applied >= on.lentUntil {
		if on.lent = false; s.seated.DownstreamCount() > s.maxSeated {
			s.leave(id, now)
		}
	}
	return lowered, nil
}

// review applies the lag cap and the expiry, and reports whether a slot now holds more.
func (s *slots) review(lagFloor uint64, now time.Time) (lowered bool) {
	s.lagFloor = lagFloor
	for id, f := range s.followers {
		if f.session == nil && now.Sub(f.absentSince) >= s.expiry {
			s.remove(id)
		} else if s.place(id) {
			lowered = true
		}
	}
	return lowered
}

// prunable returns how far towards an LSN pruning may go, and the slot that stops it there.
func (s *slots) prunable(to uint64) (limit uint64, heldBy peer.ID) {
	limit = min(to, s.holds.UpstreamConfirmed())
	for _, id := range s.holds.Downstreams() {
		if frontier, _ := s.holds.VisibleFrontier(id); frontier == limit && limit < min(to, s.holds.Applied()) {
			return limit, id
		}
	}
	return limit, ""
}

// holders returns the followers with a stream that have synced a record, sorted.
func (s *slots) holders(b Bookmark) []peer.ID {
	return slices.DeleteFunc(s.seated.Downstreams(), func(id peer.ID) bool { return !s.seated.CanServe(id, b) })
}

func (s *slots) status() (all []SlotStatus) {
	for _, id := range slices.Sorted(maps.Keys(s.followers)) {
		f := s.followers[id]
		st := SlotStatus{ID: id, Applied: f.applied, Confirmed: f.confirmed, Connected: f.session != nil, AbsentSince: f.absentSince, Lapsed: true}
		if slot, ok := s.holds.Slot(id); ok {
			st.Confirmed, st.Lapsed = slot.Confirmed, false
		}
		all = append(all, st)
	}
	return all
}
