// Package store keeps one log's sealed batches in Pebble, and its small state
// in a file beside it.
//
// A key is a batch's last LSN and the count of batch bytes up to its end; the
// value is the batch as it was sealed. Nothing else is in the database, so its
// tables never overlap and pruning deletes whole files.
package store

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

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

	// life is held for writing only to replace or close db.
	life   sync.RWMutex
	db     *pebble.DB
	guard  *guard
	closed bool

	// halfPruned is set while the open database may lack batches that the disk still has.
	halfPruned bool

	mu       sync.Mutex
	tip      position
	start    uint64 // the offset at which the oldest batch begins
	recent   recent
	memory   allowance
	memTable int // the size that db was opened with
}

// position is a key: where a batch ends, as an LSN and in bytes.
type position struct{ lsn, offset uint64 }

func (p position) key() []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(make([]byte, 0, 16), p.lsn), p.offset)
}

// above returns the key that divides the batches up to lsn from later ones.
func above(lsn uint64) []byte { return position{lsn, math.MaxUint64}.key() }

func positionOf(it *pebble.Iterator) position {
	var k [16]byte
	copy(k[:], it.Key())
	return position{binary.BigEndian.Uint64(k[:]), binary.BigEndian.Uint64(k[8:])}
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
	return &Store{disk: disk, dir: dir, shared: shared, memory: allowance{budget: shared.budget}}
}

// Replace moves the database to another directory, and starts an empty one. It
// must not run beside a write.
func (s *Store) Replace(aside string) error {
	s.life.Lock()
	defer s.life.Unlock()
	if s.db != nil {
		_ = s.db.Close() // it is being given up
		s.db = nil
	}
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
	s.mu.Lock()
	s.memTable = s.memory.memTable()
	o := options(s.guard, s.memTable)
	s.mu.Unlock()
	o.Cache, o.FileCache = s.shared.cache, s.shared.files
	s.db, err = pebble.Open(s.dir, o)
	return classify(err)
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
			start = positionOf(it).offset - uint64(len(it.Value()))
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

// view runs f on an iterator over the synced batches. Pebble itself shows a
// commit before its sync has ended.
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
func (s *Store) Tidy() error {
	s.mu.Lock()
	s.memory.idle++
	idle := s.memory.idle > idleTicks && s.memory.written > minMemTable/2
	if idle {
		s.memory.release()
		s.recent = recent{}
	}
	s.recent.trim(s.memory.share() / 4)
	s.mu.Unlock()
	return s.resize(idle)
}

// resize reopens the database if its memtables are too large for its share, or
// far too small. Pebble cannot change or free them while it runs.
func (s *Store) resize(always bool) error {
	s.mu.Lock()
	want, have := s.memory.memTable(), s.memTable
	s.mu.Unlock()
	if !always && have <= want && want < 4*have {
		return nil
	}
	s.life.Lock()
	defer s.life.Unlock()
	if s.db == nil || s.guard.err() != nil {
		return nil // heal reopens it
	}
	// All is synced, and open reports a disk that fails. Without the flush it
	// would take new memtables to replay the WAL.
	_, _ = s.db.Flush(), s.db.Close()
	return s.open()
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
	if s.db != nil {
		_ = s.db.Close() // it can only repeat the failure
	}
	if err := s.open(); err != nil {
		return err
	}
	// The commit that failed may have reached the disk all the same.
	tip, _ := s.extent()
	return errors.Join(dropAbove(s.db, tip.lsn), s.guard.err())
}

func dropAbove(db *pebble.DB, lsn uint64) error {
	return db.DeleteRange(above(lsn), above(math.MaxUint64), pebble.Sync)
}

// Append stores batches with one sync, all or none. Each must end above the
// one before.
//
// A check, if given, runs during the sync. If it fails, Append returns its error
// and no read ever sees the batches, unless a crash keeps them from being
// removed: the caller must repeat the check after Open, and Truncate.
func (s *Store) Append(batches []chain.Batch, check func() error) error {
	tip, _ := s.extent()
	after, size := tip.lsn, 0
	for _, b := range batches {
		size += len(b.Raw) + 64
	}
	s.mu.Lock()
	s.memory.wrote(size)
	s.mu.Unlock()
	if err := s.resize(false); err != nil {
		return err
	}
	s.mu.Lock()
	memTable := s.memTable
	s.mu.Unlock()
	// Before it can prune, the database must turn its WAL into tables.
	if err := s.shared.Reserve.keep(int64(min(s.Bytes(), uint64(2*memTable))) + int64(size)); err != nil {
		return err
	}
	copied := int64(min(size, s.shared.maxCommit))
	_ = s.shared.commits.Acquire(context.Background(), copied)
	defer s.shared.commits.Release(copied)
	var refusal error
	err := s.change(func(db *pebble.DB) error {
		w := db.NewBatch(pebble.WithInitialSizeBytes(size), pebble.WithMaxRetainedSizeBytes(8<<20))
		defer w.Close()
		for _, b := range batches {
			tip = position{b.Seal.Last, tip.offset + uint64(len(b.Raw))}
			if err := w.Set(tip.key(), b.Raw, nil); err != nil {
				return err
			}
		}
		var checking sync.WaitGroup
		if check != nil {
			checking.Go(func() { refusal = check() })
		}
		err := w.Commit(pebble.Sync)
		if checking.Wait(); refusal != nil {
			return dropAbove(db, after)
		}
		if err == nil && size > memTable {
			return db.Flush() // until then Pebble keeps its copy, beside the memtables
		}
		return err
	})
	if err := cmp.Or(refusal, err); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tip = tip
	s.recent.add(after, batches, s.memory.share()/4)
	s.memory.hold(2*min(memTable, s.memory.written) + s.recent.size)
	return nil
}

// Prune removes the batches that end at or below lsn, and returns their size.
func (s *Store) Prune(lsn uint64) (uint64, error) {
	if s.halfPruned {
		if err := s.heal(); err != nil {
			return 0, err
		}
	}
	tip, start := s.extent()
	end := start
	err := s.view(func(it *pebble.Iterator) error {
		if it.SeekLT(above(min(lsn, tip.lsn))) {
			end = positionOf(it).offset
		}
		return nil
	})
	if err != nil || end == start {
		return 0, err
	}
	err = s.change(func(db *pebble.DB) error {
		return db.Excise(context.Background(), pebble.KeyRange{Start: above(0), End: above(min(lsn, tip.lsn))})
	})
	if s.halfPruned = err != nil; err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.start = end
	s.recent.prune(lsn)
	return end - start, nil
}

// Truncate removes the batches that end above lsn. If the disk fails they are
// hidden all the same: the next write removes them, unless a restart comes first.
func (s *Store) Truncate(lsn uint64) error {
	s.mu.Lock()
	s.tip.lsn, s.recent = min(s.tip.lsn, lsn), recent{}
	s.mu.Unlock()
	err := s.change(func(db *pebble.DB) error { return dropAbove(db, lsn) })
	return cmp.Or(err, s.measure())
}

// Flush moves the newest batches from the WAL to a table, where damage is always
// told from a torn tail. It reports whether the WAL is then of no more use.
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
	db := s.db
	s.db, s.closed = nil, true
	if db == nil {
		return nil
	}
	return db.Close()
}
