package store

import (
	"strings"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// guard is the file system that Pebble sees. Pebble ends the process when a
// write to its WAL or manifest fails, so the guard hides such failures: the
// first one trips it, and from then on the disk is left exactly as a crash
// would leave it, while new files go to memory. The database stays readable,
// and the Store, which asks the guard after every commit, acknowledges nothing
// until it has opened the database afresh. A segment's failure trips it too.
type guard struct {
	vfs.FS
	spill   *vfs.MemFS
	failure atomic.Pointer[error]
}

func newGuard(fs vfs.FS) *guard { return &guard{FS: fs, spill: vfs.NewMem()} }

// err returns the failure that tripped the guard, or nil.
func (g *guard) err() error {
	if p := g.failure.Load(); p != nil {
		return *p
	}
	return nil
}

// do runs a change to the disk unless the guard has tripped, and reports
// whether the change was made.
func (g *guard) do(change func() error) bool {
	if g.err() != nil {
		return false
	}
	if err := change(); err != nil {
		failure := err // declared here so that success allocates nothing
		g.failure.CompareAndSwap(nil, &failure)
		return false
	}
	return true
}

// spilled returns a file's name in memory, and whether it is there.
func (g *guard) spilled(name string) (string, bool) {
	if g.err() == nil {
		return "", false
	}
	_, err := g.spill.Stat(g.PathBase(name))
	return g.PathBase(name), err == nil
}

func (g *guard) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	var f vfs.File
	if g.do(func() (err error) { f, err = g.FS.Create(name, category); return err }) {
		switch {
		case strings.HasSuffix(name, ".log"):
			// A new WAL is made non-empty on disk, so that an empty one is known to be a loss.
			g.do(func() error { _, err := f.WriteAt([]byte{0}, 0); return err })
			g.do(f.Sync)
		case strings.HasPrefix(g.PathBase(name), "MANIFEST-"):
			// Pebble syncs this name together with the marker that points to it,
			// so a power loss could keep only the marker.
			g.do(func() error { return syncDir(g.FS, g.PathDir(name)) })
		}
		return &guardedFile{File: f, guard: g, table: strings.HasSuffix(name, ".sst")}, nil
	}
	return g.spill.Create(g.PathBase(name), category)
}

func (g *guard) OpenDir(name string) (vfs.File, error) {
	f, err := g.FS.OpenDir(name)
	if err != nil {
		return nil, err
	}
	return &guardedFile{File: f, guard: g}, nil
}

func (g *guard) Open(name string, opts ...vfs.OpenOption) (vfs.File, error) {
	if base, ok := g.spilled(name); ok {
		return g.spill.Open(base)
	}
	return g.FS.Open(name, opts...)
}

func (g *guard) Stat(name string) (vfs.FileInfo, error) {
	if base, ok := g.spilled(name); ok {
		return g.spill.Stat(base)
	}
	return g.FS.Stat(name)
}

func (g *guard) Remove(name string) error {
	if base, ok := g.spilled(name); ok {
		return g.spill.Remove(base)
	}
	if g.err() != nil {
		return nil // the manifest on disk may still name this file
	}
	return g.FS.Remove(name)
}

func (g *guard) Rename(from, to string) error {
	if base, ok := g.spilled(from); ok {
		return g.spill.Rename(base, g.PathBase(to))
	}
	g.do(func() error { return g.FS.Rename(from, to) })
	return nil
}

type guardedFile struct {
	vfs.File
	guard *guard
	// table is a file that Pebble reads back, and whose failure it survives:
	// it must see the error, and then writes the table again, into memory.
	table bool
}

func (f *guardedFile) do(change func() error) error {
	if !f.guard.do(change) && f.table {
		return f.guard.err()
	}
	return nil
}

func (f *guardedFile) Write(p []byte) (int, error) {
	if err := f.do(func() error { _, err := f.File.Write(p); return err }); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (f *guardedFile) Sync() error     { return f.do(f.File.Sync) }
func (f *guardedFile) SyncData() error { return f.do(f.File.SyncData) }

func (f *guardedFile) SyncTo(length int64) (full bool, err error) {
	err = f.do(func() (err error) { full, err = f.File.SyncTo(length); return err })
	return full, err
}

// Preallocate does nothing: Pebble would reserve a whole memtable's worth of
// disk for the WAL of every log, however small.
func (f *guardedFile) Preallocate(int64, int64) error { return nil }

func (f *guardedFile) Close() error {
	err := f.File.Close()
	return f.do(func() error { return err })
}
