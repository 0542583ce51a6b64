package cascade

import (
	"bytes"
	"math"
	"slices"

	"github.com/foggara/foggara/protocols/cascade/internal/snapshot"
)

// maxHeard bounds the snapshots of one writer that a node knows of and does not hold.
const maxHeard = 2

// catalog is the rules for a log's snapshots: which count, which a node keeps
// and fetches, and how far it may prune. It has no I/O, clock or lock.
type catalog struct {
	keep    int      // how many the node holds
	entries []*entry // the newest first
}

type entry struct {
	*snapshot.Manifest
	held     bool
	refused  bool // by the application, or for its digest
	approved bool // by the application
	compared bool // with the log's digest
}

// admitsSnapshot reports whether a manifest is a listed writer's, and for the
// latest history. A retired key could sign any state for an old LSN, so it counts for nothing.
func (h history) admitsSnapshot(m *snapshot.Manifest) bool {
	return h.cfg.active(m.Writer) && h.starts.TermAt(m.LSN) == m.Term
}

// isNews reports whether add would keep a manifest that is not held.
func (c *catalog) isNews(m *snapshot.Manifest) bool {
	newer := 0
	for _, e := range c.entries {
		if bytes.Equal(e.Raw, m.Raw) || e.held && e.Same(m) {
			return false
		}
		if e.Writer == m.Writer && snapshot.Newer(e.Manifest, m) < 0 {
			if newer++; newer == maxHeard || e.LSN == m.LSN {
				return false
			}
		}
	}
	return true
}

// add lists a verified manifest, in place of those that it makes needless.
func (c *catalog) add(e *entry) {
	c.entries = slices.DeleteFunc(c.entries, func(old *entry) bool {
		return bytes.Equal(old.Raw, e.Raw) || e.held && !old.held && old.Same(e.Manifest)
	})
	at, _ := slices.BinarySearchFunc(c.entries, e, func(a, b *entry) int { return snapshot.Newer(a.Manifest, b.Manifest) })
	c.entries = slices.Insert(c.entries, at, e)
	own := 0
	c.entries = slices.DeleteFunc(c.entries, func(old *entry) bool {
		if old.Writer == e.Writer {
			own++
		}
		return old.Writer == e.Writer && !old.held && (own > maxHeard || old.LSN == e.LSN && old != e && old.Time < e.Time)
	})
}

// usable returns the snapshots that may be served or used, the newest first.
func (c *catalog) usable(h history) (all []entry) {
	for _, e := range c.entries {
		if h.fork == nil && !e.refused && h.admitsSnapshot(e.Manifest) {
			all = append(all, *e)
		}
	}
	return all
}

func (c *catalog) held(h history) []entry {
	return slices.DeleteFunc(c.usable(h), func(e entry) bool { return !e.held })
}

// sweep forgets the snapshots of another history, and those above limit. It
// returns the held ones that are to be deleted: those, refused ones, ones that
// their writer has made again, and all but the newest.
func (c *catalog) sweep(h history, limit uint64) (deleted []*snapshot.Manifest) {
	var kept []*entry
	c.entries = slices.DeleteFunc(c.entries, func(e *entry) bool {
		gone := !h.admitsSnapshot(e.Manifest) || e.LSN > limit
		remade := slices.ContainsFunc(kept, func(k *entry) bool { return k.LSN == e.LSN && k.Writer == e.Writer })
		switch {
		case !e.held:
		case gone || remade || e.refused || len(kept) >= c.keep:
			deleted, e.held = append(deleted, e.Manifest), false
			// The newest stays known, since it bounds pruning.
			return gone || remade || !e.refused && c.keep > 0
		default:
			kept = append(kept, e)
		}
		return gone
	})
	return deleted
}

// floor returns the LSN that pruning by size must not pass: that of the newest
// snapshot held, or else heard of.
func (c *catalog) floor(h history) uint64 {
	if all := append(c.held(h), c.usable(h)...); len(all) > 0 {
		return all[0].LSN
	}
	return math.MaxUint64
}

// wanted returns the snapshots of which a node should fetch one by itself, the
// best first. It needs one when none that it holds reaches its oldest record,
// and a newer one before it can prune on.
func (c *catalog) wanted(h history, overSize bool) []entry {
	var newest uint64
	if held := c.held(h); len(held) > 0 {
		newest = held[0].LSN
	}
	if c.keep == 0 || newest >= lastOf(h.base) && !overSize {
		return nil
	}
	return slices.DeleteFunc(c.usable(h), func(e entry) bool { return e.LSN <= newest || e.LSN < lastOf(h.base) })
}
