package broadcast

import (
	"context"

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
	entries := view.Entries()
	t := &table{view: view, self: view.Self(), remotes: make(map[peerstore.Key]*remote, len(entries))}
	for _, entry := range entries {
		if entry.Key == t.self.Key {
			continue
		}
		if t.remotes[entry.Key] = old.remotes[entry.Key]; t.remotes[entry.Key] == nil {
			t.remotes[entry.Key] = newRemote(s, entry.Key)
		}
	}
	for key, r := range old.remotes {
		if t.remotes[key] == nil {
			r.retarget(target{}, "it left the validator set")
		}
	}
	s.inboxes.setSenders(t.remotes)

	_, member := view.Lookup(t.self.Key)
	t.byPeer = make(map[peer.ID]*remote, len(entries))
	for _, entry := range entries {
		r := t.remotes[entry.Key]
		switch {
		case r == nil:
		case s.tasks.Cancelled():
		case t.self.Err != nil:
			r.retarget(target{}, "this node speaks for no validator")
		case entry.State != peerstore.Unverified && entry.State != peerstore.Verified || entry.Peer == s.host.ID():
			r.retarget(target{}, entry.Reason)
		default:
			// A node outside its own set answers, but would only be refused if it called.
			r.retarget(target{t.self.Key, entry.Peer, entry.Addrs, entry.Claimed, member}, "a binding changed")
			t.byPeer[entry.Peer] = r
		}
	}
	s.table.Store(t)
	s.changed.Notify()
	return t
}
