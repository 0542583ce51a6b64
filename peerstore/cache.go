package peerstore

import (
	"math"

	"github.com/hashicorp/golang-lru/v2/simplelru"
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

// outsideCache lists the statements that may be evicted, oldest first, with their sizes.
type outsideCache struct {
	sizes             *simplelru.LRU[slot, int] // never full: trim evicts
	bytes             int
	maxSlots, maxSize int
}

func newOutsideCache() outsideCache {
	sizes, _ := simplelru.NewLRU[slot, int](math.MaxInt, nil) // fails only for a size below 1
	return outsideCache{sizes: sizes, maxSlots: maxOutsideStatements, maxSize: maxOutsideBytes}
}

func (c *outsideCache) add(s slot, size int) {
	if !c.sizes.Contains(s) {
		c.sizes.Add(s, size)
		c.bytes += size
	}
}

func (c *outsideCache) remove(s slot) {
	size, _ := c.sizes.Peek(s)
	c.sizes.Remove(s)
	c.bytes -= size
}

// cacheCard puts id's card in the cache or takes it out, as the set requires.
func (r *Registry) cacheCard(id peer.ID) {
	if c := r.cards[id]; c != nil && r.needed[id] == 0 && id != r.self {
		r.outside.add(slot{peer: id}, len(c.data))
	} else {
		r.outside.remove(slot{peer: id})
	}
}

// trim brings the cache within its bounds, and reports whether it had to.
func (r *Registry) trim() (evicted bool) {
	for c := &r.outside; c.sizes.Len() > c.maxSlots || c.bytes > c.maxSize; evicted = true {
		if oldest, _, _ := c.sizes.GetOldest(); oldest.peer != "" {
			r.dropCard(oldest.peer)
		} else {
			r.dropBinding(oldest.key)
		}
	}
	return evicted
}
