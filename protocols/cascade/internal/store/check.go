package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/atomicfs"
)

// Pebble finds its manifest and its format by the names of two empty files.
const (
	manifestMarker = "manifest"
	formatMarker   = "format-version"
)

// Expected is what the state file says of the database beside it.
type Expected struct {
	// Synced is an LSN that the database had, or 0 if it may have no record.
	Synced uint64
	// WAL is set if the write-ahead log may lead to records beyond Synced.
	WAL bool
}

// Reachable returns an error if a path or one of its parents is there and leads
// nowhere, as a link to a disk that is not mounted does. Absence is no error.
func Reachable(disk vfs.FS, path string) error {
	parent := disk.PathDir(path)
	if _, err := disk.Stat(path); !errors.Is(err, fs.ErrNotExist) || parent == path {
		return err
	}
	if names, _ := disk.List(parent); slices.Contains(names, disk.PathBase(path)) {
		return fmt.Errorf("%s is a link to something that does not exist", path)
	}
	return Reachable(disk, parent)
}

// Check returns an error that names a file of the database which is missing,
// empty or unreachable. Pebble would take most such losses for a new database
// or for a crash, and delete what is left. Check changes nothing, except that it
// restores lost markers and clears away a database whose creation never finished.
func Check(disk vfs.FS, dir string, want Expected) error {
	sizes, err := fileSizes(disk, dir)
	if err != nil {
		return err
	}
	var manifest string
	var hasTable, hasWAL bool
	for name, size := range sizes {
		hasTable = hasTable || strings.HasSuffix(name, ".sst")
		hasWAL = hasWAL || strings.HasSuffix(name, ".log") && size > 0
		if strings.HasPrefix(name, "MANIFEST-") && size > 0 && cmp.Or(cmp.Compare(len(name), len(manifest)), cmp.Compare(name, manifest)) > 0 {
			manifest = name
		}
	}
	lost := func(name string) error { return fmt.Errorf("%s is missing or empty", disk.PathJoin(dir, name)) }
	switch {
	case !hasTable && !hasWAL && want == Expected{}:
		return clearDir(disk, dir, sizes)
	case len(sizes) == 0:
		return lost("")
	case want.WAL && !hasWAL:
		return fmt.Errorf("the write-ahead log %w", lost(cmp.Or(emptyWAL(sizes), "*.log")))
	}
	marked, err := atomicfs.ReadMarker(disk, dir, manifestMarker)
	if manifest = cmp.Or(marked, manifest, "MANIFEST-*"); err != nil || sizes[manifest] == 0 {
		return cmp.Or(err, lost(manifest))
	}
	if err := cmp.Or(restoreMarker(disk, dir, manifestMarker, manifest), restoreMarker(disk, dir, formatMarker, format.String())); err != nil {
		return err
	}
	files, last, err := survey(disk, dir)
	if errors.Is(err, fs.ErrNotExist) {
		files, last, err = survey(everyTable{disk}, dir)
	}
	if err != nil {
		return nil // Open meets the same damage, and deletes nothing then
	}
	for _, name := range files {
		if sizes[name] == 0 {
			return lost(name)
		}
		delete(sizes, name)
	}
	for name := range sizes {
		if strings.HasSuffix(name, ".sst") && last < want.Synced {
			return fmt.Errorf("%s is cut short or out of date: it does not list %s, and record %d is missing", disk.PathJoin(dir, manifest), name, want.Synced)
		}
	}
	return nil
}

func fileSizes(disk vfs.FS, dir string) (map[string]int64, error) {
	names, err := disk.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		err = Reachable(disk, dir)
	}
	sizes := map[string]int64{}
	for _, name := range names {
		info, err := disk.Stat(disk.PathJoin(dir, name))
		if err != nil {
			return nil, cmp.Or(Reachable(disk, disk.PathJoin(dir, name)), err)
		}
		sizes[name] = info.Size()
	}
	return sizes, err
}

func clearDir(disk vfs.FS, dir string, files map[string]int64) (err error) {
	for name := range files {
		err = cmp.Or(err, disk.Remove(disk.PathJoin(dir, name)))
	}
	return err
}

func emptyWAL(sizes map[string]int64) string {
	for name := range sizes {
		if strings.HasSuffix(name, ".log") {
			return name
		}
	}
	return ""
}

func restoreMarker(disk vfs.FS, dir, name, value string) error {
	marker, old, err := atomicfs.LocateMarker(disk, dir, name)
	if err != nil {
		return err
	}
	if old == "" {
		log.Warnw("restored a missing marker file", "dir", dir, "marker", name)
		err = marker.Move(value)
	}
	return errors.Join(err, marker.Close())
}

// everyTable lists each table that a database could have. Pebble names its
// tables only if it sees them all, and so never the one that is missing.
type everyTable struct{ vfs.FS }

func (e everyTable) List(dir string) ([]string, error) {
	names, err := e.FS.List(dir)
	highest := 0
	for _, name := range names {
		number, _, _ := strings.Cut(name, ".")
		n, _ := strconv.Atoi(number)
		highest = max(highest, min(n, 1<<22))
	}
	for n := range highest + 1024 {
		names = append(names, fmt.Sprintf("%06d.sst", n))
	}
	return names, err
}

// survey returns the tables that the manifest lists, the segments that the index
// names, and the last LSN. It opens the database for reading only.
func survey(disk vfs.FS, dir string) (files []string, last uint64, err error) {
	o := options(newGuard(disk))
	o.ReadOnly = true
	db, err := pebble.Open(dir, o)
	if err != nil {
		return nil, 0, err
	}
	defer db.Close()
	levels, err := db.SSTables()
	if err != nil {
		return nil, 0, err
	}
	for _, table := range slices.Concat(levels...) {
		files = append(files, table.BackingSSTNum.String()+".sst")
	}
	it, err := db.NewIter(nil)
	if err != nil {
		return nil, 0, err
	}
	var tip entry
	if it.Last() {
		tip = entryAt(it)
	}
	for e := tip; !e.inline(); e = entryAt(it) {
		if files = append(files, segmentName(e.segment)); !it.SeekLT(above(min(e.segment, e.key.lsn) - 1)) {
			break
		}
	}
	more, err := unindexed(disk, dir, tip)
	if last = tip.key.lsn; len(more) > 0 {
		last = more[len(more)-1].key.lsn
	}
	if it.Close() != nil || err != nil {
		last = math.MaxUint64 // a file is missing or damaged, which says more
	}
	slices.Sort(files)
	return slices.Compact(files), last, nil
}
