package store

import (
	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// A sync of more than smallSync bytes would gain less than its zeros cost.
	smallSync = 16 << 10
	// The zeros double with the file, between these sizes, so an idle log stays small.
	minZeros = 16 << 10
	maxZeros = 256 << 10
)

var zeros [maxZeros]byte

// walFile keeps zeros written ahead of a WAL's end while its syncs are small. A
// sync that does not grow the file spares the file system a commit of its own.
// Pebble reads the zeros as it reads the rest of a WAL that it has reused.
type walFile struct {
	vfs.File
	written, synced, size int64
}

// pad makes a new WAL non-empty on disk, so that an empty one is known to be a loss.
func (f *walFile) pad() error {
	if _, err := f.WriteAt(zeros[:1], 0); err != nil {
		return err
	}
	return f.Sync()
}

func (f *walFile) Write(p []byte) (int, error) {
	n, err := f.File.Write(p)
	f.written += int64(n)
	return n, err
}

func (f *walFile) SyncData() error {
	if f.written > f.size && f.written-f.synced <= smallSync {
		ahead := min(max(f.written, minZeros), maxZeros)
		_, _ = f.WriteAt(zeros[:ahead], f.written) // on a nearly full disk, the records may still fit
		f.size = f.written + ahead
	}
	f.synced = f.written
	return f.File.SyncData()
}
