package cascade

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/protocols/cascade/internal/snapshot"
	"github.com/foggara/foggara/protocols/cascade/internal/store"
)

const (
	snapshotsDir = "snapshots"
	// A snapshot's file has the first suffix when it is whole, and the second while it is fetched.
	wholeSuffix, partSuffix = ".snap", ".part"
)

// snapshotStore keeps a log's catalog of snapshots in step with their files.
type snapshotStore struct {
	log  *replica
	dir  string
	due  chan struct{} // the catalog has news
	puts atomic.Uint64 // names the temporary files

	mu      sync.Mutex
	catalog catalog
	pinned  []uint64 // LSNs of snapshots on their way in
}

// newSnapshotStore takes in the snapshots on disk, which scanSnapshots has checked.
func newSnapshotStore(r *replica) (_ *snapshotStore, part *snapshot.Manifest) {
	s := &snapshotStore{log: r, dir: r.path(snapshotsDir), due: make(chan struct{}, 1), catalog: catalog{keep: r.node.MaxSnapshots}}
	if r.node.NoSnapshots {
		s.catalog.keep = 0
	}
	whole, parts, leftovers, _ := scanSnapshots(r)
	for _, m := range whole {
		s.catalog.add(&entry{Manifest: m, held: true})
	}
	for _, m := range parts {
		if part == nil && s.catalog.keep > 0 {
			part = m
			s.catalog.add(&entry{Manifest: m})
		} else {
			leftovers = append(leftovers, s.path(m, partSuffix))
		}
	}
	for _, path := range leftovers {
		_ = r.node.fs.Remove(path) // it only takes space
	}
	return s, part
}

// scanSnapshots reads the manifests in a log's directory. It fails on a snapshot
// that should be whole and is not, and changes nothing.
func scanSnapshots(r *replica) (whole, parts []*snapshot.Manifest, leftovers []string, _ error) {
	disk, dir := r.node.fs, r.path(snapshotsDir)
	names, err := disk.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		err = store.Reachable(disk, dir)
	}
	if err != nil {
		return nil, nil, nil, fmt.Errorf("log %q: cannot list its snapshots: %w", r.name, err)
	}
	for _, name := range names {
		path, suffix := disk.PathJoin(dir, name), filepath.Ext(name)
		if suffix != wholeSuffix && suffix != partSuffix && suffix != tempSuffix {
			continue
		}
		f, err := snapshot.Open(disk, path)
		if err == nil {
			if err = cmp.Or(f.Close(), f.Verify(r.genesis)); name != snapshotName(f.Manifest)+suffix || suffix == wholeSuffix && !f.Whole() {
				err = errors.New("it is cut short or renamed")
			}
		}
		switch {
		case errors.Is(err, ErrNewerFormat):
			return nil, nil, nil, fmt.Errorf("log %q: the snapshot %s: %w: upgrade foggara", r.name, path, err)
		case err != nil && suffix == wholeSuffix:
			return nil, nil, nil, fmt.Errorf("log %q: the snapshot %s is %w: %w: put it back, or delete it", r.name, path, ErrDamaged, err)
		case err != nil || suffix == tempSuffix:
			leftovers = append(leftovers, path)
		case suffix == partSuffix:
			parts = append(parts, f.Manifest)
		default:
			whole = append(whole, f.Manifest)
		}
	}
	return whole, parts, leftovers, nil
}

func snapshotName(m *snapshot.Manifest) string {
	id := sha256.Sum256(m.Raw)
	return fmt.Sprintf("%d-%x", m.LSN, id[:8])
}

func (s *snapshotStore) path(m *snapshot.Manifest, suffix string) string {
	return s.log.node.fs.PathJoin(s.dir, snapshotName(m)+suffix)
}

// with runs f on the catalog, under the lock.
func (s *snapshotStore) with(f func(*catalog, history)) {
	h := s.log.view()
	s.mu.Lock()
	defer s.mu.Unlock()
	f(&s.catalog, h)
}

func (s *snapshotStore) usable() (all []entry) {
	s.with(func(c *catalog, h history) { all = c.usable(h) })
	return all
}

func (s *snapshotStore) held() (all []entry) {
	s.with(func(c *catalog, h history) { all = c.held(h) })
	return all
}

// mark changes a snapshot's entry, if it still has one.
func (s *snapshotStore) mark(m *snapshot.Manifest, change func(*entry)) {
	s.with(func(c *catalog, _ history) {
		for _, e := range c.entries {
			if bytes.Equal(e.Raw, m.Raw) {
				change(e)
			}
		}
	})
}

// hear takes manifests from anywhere. Only what a listed writer signed has any effect.
func (s *snapshotStore) hear(manifests ...*snapshot.Manifest) {
	s.with(func(c *catalog, h history) {
		for _, m := range manifests {
			if m != nil && h.admitsSnapshot(m) && c.isNews(m) && m.Verify(h.genesis) == nil {
				c.add(&entry{Manifest: m})
				wait.Signal(s.due)
			}
		}
	})
}

// pin keeps pruning by size from passing an LSN, until unpin is called.
func (s *snapshotStore) pin(lsn uint64) (unpin func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pinned = append(s.pinned, lsn)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		i := slices.Index(s.pinned, lsn)
		s.pinned = slices.Delete(s.pinned, i, i+1)
	}
}

// floor returns the LSN that pruning by size must not pass.
func (s *snapshotStore) floor() (floor uint64) {
	s.with(func(c *catalog, h history) { floor = slices.Min(append([]uint64{c.floor(h)}, s.pinned...)) })
	return floor
}

// hold makes a synced file a snapshot that the node holds, and returns it open.
// It can be read to its end even if it is not one to keep.
func (s *snapshotStore) hold(path string, m *snapshot.Manifest) (*snapshot.File, error) {
	if err := store.Rename(s.log.node.fs, path, s.path(m, wholeSuffix)); err != nil {
		return nil, s.errStorage(err)
	}
	f, err := s.open(m)
	if err == nil {
		s.with(func(c *catalog, h history) {
			c.add(&entry{Manifest: m, held: true, approved: h.cfg.VerifySnapshot != nil})
		})
		s.tidy(math.MaxUint64)
	}
	return f, err
}

func (s *snapshotStore) open(m *snapshot.Manifest) (*snapshot.File, error) {
	f, err := snapshot.Open(s.log.node.fs, s.path(m, wholeSuffix))
	if err != nil {
		return nil, s.damaged(m, err)
	}
	return f, nil
}

// damaged gives up a snapshot that cannot be read, so that it is fetched again.
func (s *snapshotStore) damaged(m *snapshot.Manifest, cause error) error {
	if errors.Is(cause, snapshot.ErrBadBlock) || errors.Is(cause, fs.ErrNotExist) {
		s.mark(m, func(e *entry) { e.held = false })
		// The next fetch keeps the good blocks.
		_ = s.log.node.fs.Rename(s.path(m, wholeSuffix), s.path(m, partSuffix))
	}
	logger.Errorw("cannot read a snapshot", "log", s.log.name, "lsn", m.LSN, "err", cause)
	return fmt.Errorf("log %q: its snapshot at LSN %d is %w: %w: get it again, from another node", s.log.name, m.LSN, ErrDamaged, cause)
}

func (s *snapshotStore) errStorage(err error) error {
	return fmt.Errorf("log %q: a snapshot: %w: %w: free some space or repair the disk, then try again", s.log.name, ErrStorage, err)
}

// tidy holds the snapshots against the log's digests, and deletes those that the
// node should not keep, and any above limit.
func (s *snapshotStore) tidy(limit uint64) {
	h := s.log.view()
	for _, e := range s.usable() {
		if !e.compared && lastOf(h.base) <= e.LSN && e.LSN <= h.applied() {
			if own, err := s.log.digestAt(h, e.LSN); err == nil {
				s.mark(e.Manifest, func(e *entry) { e.compared, e.refused = true, e.refused || own != e.Digest })
			}
		}
	}
	var deleted []*snapshot.Manifest
	s.with(func(c *catalog, h history) { deleted = c.sweep(h, limit) })
	for _, m := range deleted {
		if err := s.log.node.fs.Remove(s.path(m, wholeSuffix)); err != nil {
			logger.Warnw("an old snapshot was not deleted", "log", s.log.name, "err", err)
		}
	}
}
