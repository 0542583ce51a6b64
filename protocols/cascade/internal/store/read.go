package store

import (
	"bytes"
	"fmt"
	"slices"
	"sort"

	"github.com/cockroachdb/pebble/v2"

	"github.com/foggara/foggara/protocols/cascade/internal/chain"
)

// Bounds of the newest batches, which are served without touching the disk.
const (
	recentBytes   = 8 << 20
	recentBatches = 1024
)

// recent is every batch that ends above the LSN after.
type recent struct {
	after   uint64
	batches []chain.Batch
	size    int
}

func (r *recent) add(after uint64, batches []chain.Batch, limit int) {
	if len(r.batches) == 0 {
		r.after = after
	}
	r.batches = append(r.batches, batches...)
	for _, b := range batches {
		r.size += cap(b.Raw)
	}
	r.trim(limit)
}

func (r *recent) trim(limit int) {
	for r.size > min(limit, recentBytes) || len(r.batches) > recentBatches {
		r.pop()
	}
}

func (r *recent) prune(lsn uint64) {
	for len(r.batches) > 0 && r.batches[0].Seal.Last <= lsn {
		r.pop()
	}
}

func (r *recent) pop() {
	r.after = r.batches[0].Seal.Last
	r.size -= cap(r.batches[0].Raw)
	r.batches[0] = chain.Batch{}
	r.batches = r.batches[1:]
}

func (r *recent) read(after uint64, limit int) ([]chain.Batch, bool) {
	if len(r.batches) == 0 || after < r.after {
		return nil, false
	}
	rest := r.batches[sort.Search(len(r.batches), func(i int) bool { return r.batches[i].Seal.Last > after }):]
	n := 0
	for size := 0; n < len(rest) && size < limit; n++ {
		size += len(rest[n].Raw)
	}
	return slices.Clone(rest[:n]), true
}

// Read returns the batches that end above an LSN, in order, until they make
// up limit bytes. The caller must not change their contents.
func (s *Store) Read(after uint64, limit int) ([]chain.Batch, error) {
	s.mu.Lock()
	batches, ok := s.recent.read(after, limit)
	s.mu.Unlock()
	if ok {
		return batches, nil
	}
	return s.ReadDisk(after, limit)
}

// ReadDisk is Read without the copy of the newest batches.
func (s *Store) ReadDisk(after uint64, limit int) ([]chain.Batch, error) {
	var batches []chain.Batch
	err := s.view(func(it *pebble.Iterator) error {
		r := segmentReader{disk: s.disk, dir: s.dir}
		defer r.close()
		for ok := it.SeekGE(above(after)); ok; ok = limit > 0 && it.Next() {
			b, err := batchAt(it, &r)
			if err != nil {
				return err
			}
			batches = append(batches, b)
			limit -= len(b.Raw)
		}
		return nil
	})
	if len(batches) > 0 {
		return batches, nil // the next call meets the damage, if there was any
	}
	return nil, err
}

func batchAt(it *pebble.Iterator, r *segmentReader) (_ chain.Batch, err error) {
	var raw []byte
	e := entryAt(it)
	if e.inline() {
		raw = bytes.Clone(it.Value())
	} else if raw, err = r.batch(e); err != nil {
		return chain.Batch{}, err
	}
	b, err := chain.ParseBatch(raw)
	if err != nil || b.Seal.Last != e.key.lsn {
		return chain.Batch{}, fmt.Errorf("%w: the batch that ends at %d is unreadable", ErrDamaged, e.key.lsn)
	}
	return b, nil
}

// SealUpTo returns the seal of the last batch that ends at or below lsn, or nil.
func (s *Store) SealUpTo(lsn uint64) (*chain.Seal, error) {
	var b chain.Batch
	err := s.view(func(it *pebble.Iterator) (err error) {
		r := segmentReader{disk: s.disk, dir: s.dir}
		defer r.close()
		if it.SeekLT(above(lsn)) {
			b, err = batchAt(it, &r)
		}
		return err
	})
	return b.Seal, err
}

// Boundary returns the highest end of a batch that has at least keep bytes
// after it, or 0.
func (s *Store) Boundary(keep uint64) (uint64, error) {
	tip, start := s.extent()
	if tip.offset-start <= keep {
		return 0, nil
	}
	var found uint64
	err := s.view(func(it *pebble.Iterator) error {
		if !it.First() {
			return nil
		}
		// The answer is found, or a batch that ends above low and at most at high.
		low, high := positionOf(it).lsn-1, tip.lsn
		// A caller that prunes often is near the start, so gallop from there.
		for step := uint64(1); low < high; step = min(2*step, high-low) {
			mid := low + min(step, (high-low+1)/2)
			if !it.SeekGE(above(mid - 1)) {
				return nil
			}
			if p := positionOf(it); p.offset <= tip.offset-keep {
				found, low = p.lsn, p.lsn
			} else {
				high = mid - 1
			}
		}
		return nil
	})
	return found, err
}
