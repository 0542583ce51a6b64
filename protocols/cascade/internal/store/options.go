package store

import (
	"fmt"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	logging "github.com/ipfs/go-log/v2"
)

var log = logging.Logger("foggara/cascade")

// From this format on, most damage in the WAL is told from a torn tail.
const format = pebble.FormatTableFormatV6

// Memtables start at the first size and double up to a limit, so an idle log is small.
const (
	minMemTable    = 256 << 10
	diskMemTable   = 32 << 20
	memoryMemTable = 2 << 20
	tableSize      = 8 << 20
)

// options suits a database whose keys only ascend and whose values are large
// and opaque. No table overlaps another, so compactions have nothing to merge.
func options(g *guard, memTable int) *pebble.Options {
	o := &pebble.Options{
		FS:                          g,
		Logger:                      logger{},
		FormatMajorVersion:          format,
		MemTableSize:                uint64(memTable),
		MemTableStopWritesThreshold: 2,
		DisableTableStats:           true,
		// It would visit every table at each start. Check and the reads find what it would.
		DisableConsistencyCheck: true,
		Cleaner:                 cleaner{},
		EventListener: &pebble.EventListener{
			// The default ends the process. The read that met the damage reports it.
			DataCorruption:  func(info pebble.DataCorruptionInfo) { log.Debugw("damaged table", "file", info.Path) },
			BackgroundError: func(err error) { log.Debugw("background work failed", "err", err) },
		},
	}
	if _, ok := g.FS.(*vfs.MemFS); ok {
		o.MemTableSize = min(o.MemTableSize, memoryMemTable)
	}
	o.Experimental.FileCacheShards = 1
	o.Experimental.ReadSamplingMultiplier = -1
	o.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	for i := range o.Levels {
		o.Levels[i].BlockSize = 32 << 10
		o.Levels[i].IndexBlockSize = 256 << 10
		o.TargetFileSizes[i] = tableSize
	}
	return o
}

// cleaner deletes obsolete files. Embedding ArchiveCleaner is the only way to
// stop Pebble from keeping old WALs for reuse, which would hold on to several
// memtables' worth of disk after pruning.
type cleaner struct {
	pebble.DeleteCleaner
	noReuse
}

// noReuse lies one level deeper, so that DeleteCleaner's methods win.
type noReuse struct{ pebble.ArchiveCleaner }

// logger keeps Pebble's chatter at debug level.
type logger struct{}

func (logger) Infof(format string, args ...any)  { log.Debugf(format, args...) }
func (logger) Errorf(format string, args ...any) { log.Warnf(format, args...) }

// Fatalf is for Pebble's broken invariants; the guard keeps disk failures from it.
func (logger) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
