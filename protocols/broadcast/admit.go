package broadcast

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
)

const (
	// guestTime is how long an admitted key counts. It is renewed while its
	// peering lives and the application still admits it.
	guestTime = 30 * time.Second
	// maxCallers bounds the keys outside the set that are remembered for a warning.
	maxCallers = 64
)

// SetAdmit lets validators outside this node's set have a peering, so that a node
// with an old set can hear of the new one. admit is asked when a peer has proved
// such a key by a signed binding, and every 10 s while that peering lives. Anybody
// can make a key, so admit must choose. It must not block; nil admits nobody.
func (s *Service) SetAdmit(admit func(peerstore.Key) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.admit = admit
	clear(s.callers)
}

// considerGuest admits a key outside the set, or notes its call for a warning.
func (s *Service) considerGuest(key peerstore.Key, from peer.ID) {
	if !s.store.Speaks(from, key) {
		return
	}
	s.mu.Lock()
	admit := s.admit
	maps.DeleteFunc(s.callers, func(_ peerstore.Key, at time.Time) bool { return !recent(at) })
	if _, known := s.callers[key]; admit == nil && (known || len(s.callers) < maxCallers) {
		if len(s.callers) == 0 {
			s.logLater(log.Warnw, "a validator outside this node's set is calling", "validator", key.Short(), "peer", from)
		}
		s.callers[key] = time.Now()
	}
	s.mu.Unlock()
	if admit != nil && admit(key) {
		s.store.Admit(key, guestTime)
	}
}

// renewGuests keeps the admitted keys that are still wanted. The others run out.
func (s *Service) renewGuests(ctx context.Context) {
	for wait.Sleep(ctx, guestTime/3) {
		s.mu.Lock()
		t, admit := s.refresh(), s.admit
		s.mu.Unlock()
		for _, entry := range t.view.Entries() {
			if entry.Leaving && admit != nil && t.reachable(entry.Key) && admit(entry.Key) {
				s.store.Admit(entry.Key, guestTime)
			}
		}
	}
}

// callersWarning is empty unless keys that are still outside the set have called. It needs mu.
func (s *Service) callersWarning(t *table) string {
	var keys []string
	for key, at := range s.callers {
		if recent(at) && t.remotes[key] == nil {
			keys = append(keys, key.Short())
		}
	}
	if len(keys) == 0 {
		return ""
	}
	return fmt.Sprintf("validators that this node does not know are calling (%d, such as %s): its validator set may be out of date", len(keys), slices.Min(keys))
}

// hold keeps a validator off.
type hold struct {
	until  time.Time
	reason string
}

// Disconnect ends the peering with a validator, if there is one, and for holdOff
// makes no other, in place of an earlier hold. The connection stays, and with it
// logs and heads. Both nodes show the reason. A restart ends the hold.
func (s *Service) Disconnect(key peerstore.Key, reason string, holdOff time.Duration) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.refresh()
	r := t.remotes[key]
	switch {
	case s.closing.Load():
		return ErrClosed
	case r == nil && key == t.self.Key && !key.IsZero():
		return ErrSelf
	case r == nil:
		return ErrNotFound
	}
	reason = reasonOf(errors.New(cmp.Or(reason, "the application disconnected it")))
	maps.DeleteFunc(s.holds, func(_ peerstore.Key, h hold) bool { return !time.Now().Before(h.until) })
	s.holds[key] = hold{time.Now().Add(holdOff), reason}
	r.pending.end(reason)
	r.live.Load().end(reason)
	r.nudge()
	return nil
}

// refusal says why r may have no new peering now, or is nil. It needs mu.
func (r *remote) refusal() error {
	if h := r.s.holds[r.key]; time.Now().Before(h.until) {
		return fmt.Errorf("held off for another %v: %s", time.Until(h.until).Round(time.Second), h.reason)
	}
	if r.s.inboxes.behind(r.key) {
		return fmt.Errorf("the application has not finished with %d earlier peerings", maxSessions)
	}
	return nil
}
