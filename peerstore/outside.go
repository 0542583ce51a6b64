package peerstore

import (
	"container/list"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Bounds on the cards and bindings kept for keys outside the validator set. A
// card with a binding counts as two statements.
const (
	maxOutsideStatements = 4096
	maxOutsideBytes      = 16 << 20
)

// slot names a peer's card or a key's binding; the other field is zero.
type slot struct {
	peer peer.ID
	key  Key
}

// outsideCache lists the statements that may be evicted, oldest first.
type outsideCache struct {
	order             *list.List // of cached
	slots             map[slot]*list.Element
	bytes             int
	maxSlots, maxSize int
}

type cached struct {
	slot
	size int
}

func newOutsideCache() outsideCache {
	return outsideCache{order: list.New(), slots: map[slot]*list.Element{}, maxSlots: maxOutsideStatements, maxSize: maxOutsideBytes}
}

func (c *outsideCache) add(s slot, size int) {
	if c.slots[s] == nil {
		c.slots[s] = c.order.PushBack(cached{s, size})
		c.bytes += size
	}
}

func (c *outsideCache) remove(s slot) {
	if e := c.slots[s]; e != nil {
		c.bytes -= c.order.Remove(e).(cached).size
		delete(c.slots, s)
	}
}

// fileCard puts id's card in the cache or takes it out, as the set requires.
func (r *Registry) fileCard(id peer.ID) {
	if c := r.cards[id]; c != nil && r.needed[id] == 0 && id != r.self {
		r.outside.add(slot{peer: id}, len(c.data))
	} else {
		r.outside.remove(slot{peer: id})
	}
}

// trim brings the cache within its bounds, and reports whether it had to.
func (r *Registry) trim() (evicted bool) {
	for c := &r.outside; len(c.slots) > c.maxSlots || c.bytes > c.maxSize; evicted = true {
		if oldest := c.order.Front().Value.(cached).slot; oldest.peer != "" {
			r.dropCard(oldest.peer)
		} else {
			r.dropBinding(oldest.key)
		}
	}
	return evicted
}
