package broadcast

import (
	"context"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/peerstore"
)

// table is one view of the validator set with a remote for each key but this
// node's own. It never changes, so senders read it without a lock.
type table struct {
	view    *peerstore.View
	self    peerstore.Self
	remotes map[peerstore.Key]*remote
	byPeer  map[peer.ID]*remote // those that have a target
}

func (t *table) reachable(key peerstore.Key) bool {
	r := t.remotes[key]
	return r != nil && r.live.Load() != nil
}

// current returns the table for the store as it is now, so that a change
// there takes effect before the call that made it has returned.
func (s *Service) current() *table {
	if t := s.table.Load(); t.view == s.store.View() {
		return t
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refresh()
}

func (s *Service) followSet(ctx context.Context) {
	for {
		select {
		case <-s.current().view.Changed():
		case <-ctx.Done():
			return
		}
	}
}

// refresh brings the remotes in line with the store. It needs mu.
func (s *Service) refresh() *table {
	old, view := s.table.Load(), s.store.View()
	if old.view == view {
		return old
	}
	// Each card and each peering ends a view, so the maps are shared while they hold.
	t := &table{view: view, self: view.Self(), remotes: old.remotes, byPeer: old.byPeer}
	if !t.sameKeys(old) {
		t.remotes = s.remotesOf(t, old)
	}
	s.retarget(t)
	s.table.Store(t)
	s.changed.Notify()
	return t
}

func (t *table) sameKeys(old *table) bool {
	return old.view != nil && t.self.Key == old.self.Key &&
		slices.EqualFunc(t.view.Entries(), old.view.Entries(), func(a, b peerstore.Entry) bool { return a.Key == b.Key })
}

// remotesOf keeps the remotes of old that are still in the set, and ends the others.
func (s *Service) remotesOf(t, old *table) map[peerstore.Key]*remote {
	remotes := make(map[peerstore.Key]*remote, len(t.view.Entries()))
	for _, entry := range t.view.Entries() {
		if entry.Key == t.self.Key {
			continue
		}
		if remotes[entry.Key] = old.remotes[entry.Key]; remotes[entry.Key] == nil {
			remotes[entry.Key] = newRemote(s, entry.Key)
		}
	}
	for key, r := range old.remotes {
		if remotes[key] == nil {
			r.retarget(target{}, "it left the validator set")
		}
	}
	s.inboxes.setSenders(remotes)
	return remotes
}

// retarget gives each remote of t its target, and replaces t.byPeer if that is outdated.
func (s *Service) retarget(t *table) {
	_, member := t.view.Lookup(t.self.Key)
	self, targeted, indexed := s.host.ID(), make([]*remote, 0, len(t.remotes)), true
	for _, entry := range t.view.Entries() {
		r := t.remotes[entry.Key]
		switch {
		case r == nil:
		case s.tasks.Cancelled():
		case t.self.Err != nil:
			r.retarget(target{}, "this node speaks for no validator")
		case entry.State != peerstore.Unverified && entry.State != peerstore.Verified || entry.Peer == self:
			r.retarget(target{}, entry.Reason)
		default:
			// A node outside its own set answers, but would only be refused if it called.
			r.retarget(target{t.self.Key, entry.Peer, entry.Addrs, entry.Claimed, member}, "a binding changed")
			targeted, indexed = append(targeted, r), indexed && t.byPeer[entry.Peer] == r
		}
	}
	if !indexed || len(targeted) != len(t.byPeer) {
		t.byPeer = make(map[peer.ID]*remote, len(targeted))
		for _, r := range targeted {
			t.byPeer[r.target.peer] = r
		}
	}
}
