package broadcast

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/peerstore"
)

// table is one view of the validator set with a link for each key but this
// node's own. It never changes, so senders read it without a lock.
type table struct {
	view  *peerstore.View
	self  peerstore.Self
	links map[peerstore.Key]*link
}

func (t *table) reachable(key peerstore.Key) bool {
	l := t.links[key]
	return l != nil && l.live.Load() != nil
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

func (s *Service) followSet() {
	for {
		select {
		case <-s.current().view.Changed():
		case <-s.ctx.Done():
			return
		}
	}
}

// refresh brings the links in line with the store. It needs mu.
func (s *Service) refresh() *table {
	old, view := s.table.Load(), s.store.View()
	if old.view == view {
		return old
	}
	entries := view.Entries()
	t := &table{view: view, self: view.Self(), links: make(map[peerstore.Key]*link, len(entries))}
	for _, entry := range entries {
		if entry.Key == t.self.Key {
			continue
		}
		if t.links[entry.Key] = old.links[entry.Key]; t.links[entry.Key] == nil {
			t.links[entry.Key] = newLink(s, entry.Key)
		}
	}
	for key, l := range old.links {
		if t.links[key] == nil {
			l.retarget(target{}, "it left the validator set")
		}
	}
	s.inboxes.forget(func(key peerstore.Key) bool { return t.links[key] == nil })

	_, member := view.Lookup(t.self.Key)
	s.byPeer = make(map[peer.ID]*link, len(entries))
	for _, entry := range entries {
		l := t.links[entry.Key]
		switch {
		case l == nil:
		case s.ctx.Err() != nil:
		case t.self.Err != nil:
			l.retarget(target{}, "this node speaks for no validator")
		case entry.State != peerstore.Unverified && entry.State != peerstore.Verified || entry.Peer == s.host.ID():
			l.retarget(target{}, entry.Reason)
		default:
			// A node outside its own set answers, but would only be refused if it called.
			l.retarget(target{t.self.Key, entry.Peer, entry.Addrs, entry.Claimed, member}, "a binding changed")
			s.byPeer[entry.Peer] = l
		}
	}
	s.table.Store(t)
	s.wakeWaiters()
	return t
}
