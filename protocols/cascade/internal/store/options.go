package store

import (
	"fmt"

	"github.com/cockroachdb/pebble/v2"
	logging "github.com/ipfs/go-log/v2"
)

var log = logging.Logger("foggara/cascade")

// From this format on, most damage in the WAL is told from a torn tail.
const format = pebble.FormatTableFormatV6

// memTableSize is Pebble's first size, so a memtable never grows. It takes some 2,800 entries.
const memTableSize = 256 << 10

// options suits a database whose keys only ascend. No table overlaps another, so
// compactions only join small ones, within the space that the disk has free.
func options(g *guard) *pebble.Options {
	o := &pebble.Options{
		FS:                          g,
		Logger:                      logger{},
		FormatMajorVersion:          format,
		MemTableSize:                memTableSize,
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
	o.Experimental.FileCacheShards = 1
	o.Experimental.ReadSamplingMultiplier = -1
	o.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	return o
}

// cleaner deletes obsolete files. Embedding ArchiveCleaner is the only way to
// stop Pebble from keeping old WALs for reuse, which would hold on to disk
// after pruning.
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
