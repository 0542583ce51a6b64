package heads

import (
	"container/list"
	"crypto/subtle"
	"iter"
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

// entry is an announcement that a table holds. It never changes once stored.
type entry struct {
	Announcement
	version version
	size    int
	change  uint64 // the table's count of changes when this one was made
}

// table holds each origin's latest announcement, least recently replaced first.
type table struct {
	byOrigin map[peer.ID]*list.Element
	order    list.List
	bytes    int
	changes  uint64
	digest   ID // the XOR of all IDs held
}

func (t *table) len() int { return len(t.byOrigin) }

func (t *table) get(origin peer.ID) *entry {
	if el := t.byOrigin[origin]; el != nil {
		return el.Value.(*entry)
	}
	return nil
}

// lacks reports whether v is newer than what is held for its origin.
func (t *table) lacks(v version) bool {
	held := t.get(v.origin)
	return held == nil || v.after(held.version)
}

func (t *table) put(e *entry) {
	t.remove(e.Origin)
	t.changes++
	e.change = t.changes
	t.byOrigin[e.Origin] = t.order.PushBack(e)
	t.bytes += e.size
	subtle.XORBytes(t.digest[:], t.digest[:], e.version.id[:])
}

func (t *table) remove(origin peer.ID) {
	if el := t.byOrigin[origin]; el != nil {
		e := t.order.Remove(el).(*entry)
		delete(t.byOrigin, origin)
		t.bytes -= e.size
		subtle.XORBytes(t.digest[:], t.digest[:], e.version.id[:])
	}
}

// all yields the entries, oldest change first. The caller may remove the current one.
func (t *table) all() iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for el := t.order.Front(); el != nil; {
			next := el.Next()
			if !yield(el.Value.(*entry)) {
				return
			}
			el = next
		}
	}
}

// origins returns the origins sorted by bytes.
func (t *table) origins() []peer.ID { return slices.Sorted(maps.Keys(t.byOrigin)) }

// since returns the entries stored after the given change, oldest first.
func (t *table) since(change uint64) []*entry {
	var out []*entry
	for el := t.order.Back(); el != nil && el.Value.(*entry).change > change; el = el.Prev() {
		out = append(out, el.Value.(*entry))
	}
	slices.Reverse(out)
	return out
}
