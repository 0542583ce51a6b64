// Package store keeps one log's sealed batches in segment files, an index of
// them in Pebble, and the log's small state in a file beside those.
//
// A commit is written once, to the newest segment, and only that is synced. The
// index is synced with a segment's first commit, so it names every segment in
// use, and what a crash takes from it is found again after its last entry.
package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sync/semaphore"

	"github.com/foggara/foggara/protocols/cascade/internal/chain"
)

// probeSize is how much must fit on a disk that failed before it is used again.
const probeSize = 1 << 20

var (
	// ErrDamaged is stored data that fails a checksum or cannot be parsed.
	ErrDamaged = errors.New("damaged")
	// ErrClosed is a use after Close.
	ErrClosed = errors.New("the database is closed")
)

// Store holds the batches of one log. Reads may run at any time, and see only
// synced batches. Append, Truncate and Prune each run one at a time, and
// Truncate beside neither of the others.
type Store struct {
	disk   vfs.FS
	dir    string
	shared *Shared

	// writing is held by Append and Truncate, and by Prune until it deletes files.
	writing *semaphore.Weighted
	tail    *segment // nil if the next commit must start one
	// halfPruned is set while the open database may lack batches that the disk still has.
	halfPruned bool
	swept      uint64 // no segment has a lower number

	// life is held for writing to replace or close db, and to wait for reads.
	life   sync.RWMutex
	db     *pebble.DB
	guard  *guard
	closed bool

	mu     sync.Mutex
	tip    position
	start  uint64 // the offset at which the oldest batch begins
	recent recent
	memory allowance
}

// Open opens or creates the database in dir, and trims a torn tail. On a full
// disk it succeeds if it can, and the Store is then readable but not writable.
// With ErrDamaged it also returns a Store, which is good for Replace and Close.
func Open(disk vfs.FS, dir string, shared *Shared) (*Store, error) {
	s := Aside(disk, dir, shared)
	s.tip.lsn = math.MaxUint64
	if err := MakeDir(disk, dir); err != nil {
		return nil, err
	}
	err := s.open()
	if err == nil {
		err = s.measure()
	}
	if err != nil && !errors.Is(err, ErrDamaged) {
		return nil, errors.Join(err, s.Close())
	}
	return s, err
}

// Aside returns a Store for a database that is not to be opened. It is good for Replace and Close.
func Aside(disk vfs.FS, dir string, shared *Shared) *Store {
	return &Store{disk: disk, dir: dir, shared: shared, writing: semaphore.NewWeighted(1), memory: allowance{budget: shared.budget}}
}

// Replace moves the database to another directory, and starts an empty one. It
// must not run beside a write.
func (s *Store) Replace(aside string) error {
	s.life.Lock()
	defer s.life.Unlock()
	_ = s.closeFiles() // they are being given up
	s.swept = 0
	// An earlier attempt may have got further than this.
	if err := s.disk.Rename(s.dir, aside); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	s.mu.Lock()
	s.tip, s.start, s.recent = position{}, 0, recent{}
	s.mu.Unlock()
	if err := MakeDir(s.disk, s.dir); err != nil {
		return err
	}
	return s.open()
}

func (s *Store) open() (err error) {
	s.guard = newGuard(s.disk)
	o := options(s.guard)
	o.Cache, o.FileCache = s.shared.cache, s.shared.files
	if s.db, err = pebble.Open(s.dir, o); err == nil {
		if err = s.completeIndex(); err != nil {
			_ = s.closeFiles() // err says more
		}
	}
	return classify(err)
}

// completeIndex adds the entries that had not been synced.
func (s *Store) completeIndex() error {
	last, err := entryUpTo(s.db, math.MaxUint64)
	if err != nil {
		return err
	}
	entries, err := unindexed(s.disk, s.dir, last)
	if len(entries) == 0 {
		return err
	}
	s.guard.do(func() error { return syncSegment(s.disk, s.dir, last.segment) })
	return putEntries(s.db, entries, true)
}

func (s *Store) closeTail() {
	if s.tail != nil {
		_ = s.tail.file.Close() // all that counts is synced
		s.tail = nil
	}
}

func (s *Store) closeFiles() (err error) {
	if s.closeTail(); s.db != nil {
		err, s.db = s.db.Close(), nil
	}
	return err
}

func classify(err error) error {
	if pebble.IsCorruptionError(err) || errors.Is(err, fs.ErrNotExist) {
		cause, _, _ := strings.Cut(err.Error(), "\n") // the rest is for Pebble's own use
		return fmt.Errorf("%w: %s", ErrDamaged, cause)
	}
	return err
}

// measure finds both ends of what is stored, up to the present tip.
func (s *Store) measure() error {
	var tip position
	var start uint64
	err := s.view(func(it *pebble.Iterator) error {
		if it.Last() {
			tip = positionOf(it)
		}
		if it.Error() == nil && it.First() {
			first := entryAt(it)
			start = first.key.offset - uint64(first.size)
		}
		return nil
	})
	if err == nil {
		s.mu.Lock()
		s.tip, s.start = tip, start
		s.mu.Unlock()
	}
	return err
}

// view runs f on an iterator over the entries of the commits that have ended.
func (s *Store) view(f func(*pebble.Iterator) error) error {
	s.life.RLock()
	defer s.life.RUnlock()
	if s.db == nil {
		return ErrClosed
	}
	tip, _ := s.extent()
	it, err := s.db.NewIter(&pebble.IterOptions{UpperBound: above(tip.lsn)})
	if err != nil {
		return classify(err)
	}
	err = f(it)
	if closeErr := it.Close(); closeErr != nil {
		return classify(closeErr)
	}
	return err
}

func (s *Store) extent() (tip position, start uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tip, s.start
}

// Bytes returns the size of the batches held.
func (s *Store) Bytes() uint64 {
	tip, start := s.extent()
	return tip.offset - start
}

// Share returns the bytes that one commit should not exceed, if it can be split.
func (s *Store) Share() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.memory.share()
}

// Tidy gives back the memory of a store that has fallen idle, or whose share has
// shrunk. Call it once a tick.
func (s *Store) Tidy() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.memory.idle++; s.memory.idle > idleTicks && s.memory.written > busyBytes {
		s.memory.release()
		s.recent = recent{}
	}
	s.recent.trim(s.memory.share() / 4)
}

// exclude waits for any other write to end.
func (s *Store) exclude() (release func()) {
	_ = s.writing.Acquire(context.Background(), 1)
	return func() { s.writing.Release(1) }
}

// change runs a write, and fails if the disk did at any point before its end.
func (s *Store) change(write func(*pebble.DB) error) error {
	if err := s.heal(); err != nil {
		return err
	}
	s.life.RLock()
	defer s.life.RUnlock()
	if s.db == nil {
		return ErrClosed
	}
	err := write(s.db)
	if failure := s.guard.err(); failure != nil {
		return failure
	}
	return classify(err)
}

// heal reopens the database after a disk failure, once the disk takes writes.
func (s *Store) heal() error {
	s.life.RLock()
	healthy := s.db != nil && s.guard.err() == nil
	s.life.RUnlock()
	if healthy {
		return nil
	}
	s.life.Lock()
	defer s.life.Unlock()
	switch {
	case s.closed:
		return ErrClosed
	case s.db != nil && s.guard.err() == nil:
		return nil
	}
	probe := s.disk.PathJoin(s.dir, "probe")
	if err := WriteFile(s.disk, probe, func(w io.Writer) error { _, err := w.Write(make([]byte, probeSize)); return err }); err != nil {
		return err
	}
	if err := s.disk.Remove(probe); err != nil {
		return err
	}
	_ = s.closeFiles() // it can only repeat the failure
	if err := s.open(); err != nil {
		return err
	}
	// The commit that failed may have reached the disk all the same.
	tip, _ := s.extent()
	return s.dropAbove(tip.lsn)
}

// dropAbove removes the batches above lsn. Any failure trips the guard, so that
// it is tried again before the next write.
func (s *Store) dropAbove(lsn uint64) error {
	s.closeTail()
	s.guard.do(func() error { return classify(dropEntries(s.db, lsn)) })
	s.guard.do(func() error { return removeSegments(s.disk, s.dir, lsn+1, math.MaxInt64) })
	return s.guard.err()
}

// Append syncs batches, all or none. Each must end above the
// one before.
//
// A check, if given, runs during the sync. If it fails, Append returns its error
// and no read ever sees the batches, unless a crash keeps them from being
// removed: the caller must repeat the check after Open, and Truncate.
func (s *Store) Append(batches []chain.Batch, check func() error) error {
	if err := s.shared.Reserve.keep(); err != nil {
		return err
	}
	defer s.exclude()()
	after, _ := s.extent()
	var entries []entry
	var refusal error
	err := s.change(func(db *pebble.DB) error {
		fresh := !s.tail.fits(batches)
		if fresh && check != nil { // a batch that is refused must not cost a file
			if refusal = check(); refusal != nil {
				return nil
			}
		}
		s.guard.do(func() (err error) {
			if fresh {
				entries, err = s.startSegment(after, batches)
			} else {
				entries, refusal, err = s.extendSegment(after, batches, check)
			}
			if err != nil || refusal != nil {
				return err
			}
			return putEntries(db, entries, fresh)
		})
		return nil
	})
	if err := cmp.Or(refusal, err); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tip = entries[len(entries)-1].key
	s.memory.wrote(int(s.tip.offset - after.offset))
	s.recent.add(after.lsn, batches, s.memory.share()/4)
	s.memory.hold(memTableSize + s.recent.size)
	return nil
}

func (s *Store) startSegment(after position, batches []chain.Batch) (entries []entry, err error) {
	s.closeTail()
	number := batches[0].Seal.Last
	if s.tail, err = createSegment(s.disk, s.dir, number); err == nil {
		entries, err = s.tail.commit(after, batches)
	}
	if err != nil { // a commit that was too large must not leave the disk full
		s.closeTail()
		_ = s.disk.Remove(s.disk.PathJoin(s.dir, segmentName(number)))
	}
	return entries, err
}

func (s *Store) extendSegment(after position, batches []chain.Batch, check func() error) (entries []entry, refusal, err error) {
	var checking sync.WaitGroup
	if check != nil {
		checking.Go(func() { refusal = check() })
	}
	entries, err = s.tail.commit(after, batches)
	if checking.Wait(); refusal != nil && err == nil {
		err = s.tail.undo(entries[0].at)
	}
	return entries, refusal, err
}

// Prune removes the batches that end at or below lsn, and returns their size.
// No later batch may end there.
func (s *Store) Prune(lsn uint64) (uint64, error) {
	size, keep, err := s.pruneIndex(lsn)
	// Appends go on meanwhile, since deleting many files takes long.
	if err == nil && keep > s.swept {
		if err = removeSegments(s.disk, s.dir, 0, keep-1); err == nil {
			s.swept = keep
		}
	}
	return size, err
}

// pruneIndex also returns the number below which no segment is in use, if that is sure.
func (s *Store) pruneIndex(lsn uint64) (size, keep uint64, err error) {
	defer s.exclude()()
	if s.halfPruned {
		if err := s.heal(); err != nil {
			return 0, 0, err
		}
	}
	tip, start := s.extent()
	end, limit := start, above(min(lsn, tip.lsn))
	keep = min(lsn, math.MaxInt64) + 1
	err = s.view(func(it *pebble.Iterator) error {
		if it.SeekLT(limit) {
			end = positionOf(it).offset
		}
		if it.Error() == nil && it.SeekGE(limit) {
			keep = min(keep, entryAt(it).segment)
		}
		return nil
	})
	if err != nil {
		return 0, 0, err
	}
	if end != start {
		err = s.change(func(db *pebble.DB) error {
			// The entries that are not synced are found from the last that is, which may be about to go.
			if err := db.LogData(nil, pebble.Sync); err != nil {
				return err
			}
			return db.Excise(context.Background(), pebble.KeyRange{Start: above(0), End: limit})
		})
		if s.halfPruned = err != nil; err != nil {
			return 0, 0, err
		}
		s.mu.Lock()
		s.start = end
		s.recent.prune(lsn)
		s.mu.Unlock()
	}
	if keep <= s.swept {
		return end - start, 0, nil
	}
	s.life.Lock() // a read that began earlier may still want those segments
	defer s.life.Unlock()
	if s.tail != nil && s.tail.number < keep {
		s.closeTail()
	}
	if end == start && s.guard.err() != nil { // the disk may not agree with the open database
		keep = 0
	}
	return end - start, keep, nil
}

// Truncate removes the batches that end above lsn. If the disk fails they are
// hidden all the same: the next write removes them, unless a restart comes first.
func (s *Store) Truncate(lsn uint64) error {
	defer s.exclude()()
	s.life.Lock() // a read that began earlier may still want their segments
	s.mu.Lock()
	s.tip.lsn, s.recent, s.swept = min(s.tip.lsn, lsn), recent{}, 0
	s.mu.Unlock()
	s.life.Unlock()
	err := s.change(func(*pebble.DB) error { return s.dropAbove(lsn) })
	return cmp.Or(err, s.measure())
}

// Flush moves the newest entries to a table, after which damage is always told
// from a torn tail. It reports whether the WAL is then of no more use.
func (s *Store) Flush() bool {
	s.life.RLock()
	defer s.life.RUnlock()
	return s.db != nil && s.guard.err() == nil && s.db.Flush() == nil && s.guard.err() == nil
}

// Close flushes the database if it can, and closes it.
func (s *Store) Close() error {
	s.Flush()
	s.mu.Lock()
	s.memory.release()
	s.mu.Unlock()
	s.life.Lock()
	defer s.life.Unlock()
	s.closed = true
	return s.closeFiles()
}
