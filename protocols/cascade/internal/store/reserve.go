package store

import (
	"context"
	"errors"
	"sync/atomic"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sync/semaphore"
)

// reserveSize is enough to reopen an index and prune it.
const reserveSize = 4 << 20

// Reserve is a file that holds disk space back from appends, since pruning a
// full disk must write before it can delete. A nil Reserve holds none.
type Reserve struct {
	disk  vfs.FS
	path  string
	lock  *semaphore.Weighted // held while the file is changed or lent
	whole atomic.Bool
}

// NewReserve returns the Reserve at path. The file appears with the first append.
func NewReserve(disk vfs.FS, path string) *Reserve {
	return &Reserve{disk: disk, path: path, lock: semaphore.NewWeighted(1)}
}

// keep fails unless the reserve has its space.
func (r *Reserve) keep() error {
	if r == nil || r.whole.Load() {
		return nil
	}
	_ = r.lock.Acquire(context.Background(), 1)
	defer r.lock.Release(1)
	return r.fill()
}

func (r *Reserve) fill() error {
	if Reachable(r.disk, r.path) != nil {
		_ = r.disk.Remove(r.path) // it holds nothing, and the next line reports the rest
	}
	f, err := r.disk.OpenReadWrite(r.path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	// Any other error is a file system that cannot set space aside.
	if err = f.Preallocate(0, reserveSize); !full(err) {
		_, err = f.WriteAt([]byte{0}, reserveSize-1)
	}
	err = errors.Join(err, f.Close())
	r.whole.Store(err == nil)
	return err
}

// Spare runs free, which makes room. If the disk is too full for it, it runs it
// again with the reserve's space. Appends wait meanwhile, and then fail until the
// reserve is whole again.
func (r *Reserve) Spare(free func() error) error {
	if err := free(); r == nil || !full(err) {
		return err
	}
	_ = r.lock.Acquire(context.Background(), 1)
	defer r.lock.Release(1)
	r.whole.Store(false)
	_ = r.disk.Remove(r.path) // if it stays, free fails again and says why
	err := free()
	_ = r.fill() // the next append tries again
	return err
}

func full(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }
