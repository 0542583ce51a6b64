package store

import (
	"context"
	"errors"
	"sync/atomic"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sync/semaphore"
)

// reserveStep is the least size of the reserve, and what it grows by.
const reserveStep = 2 << 20

// Reserve is a file that holds disk space back from appends, since pruning a
// full disk must write before it can delete. A nil Reserve holds none.
type Reserve struct {
	disk vfs.FS
	path string
	lock *semaphore.Weighted // held while the file is changed or lent
	size atomic.Int64
	most int64 // the size to return to after it has been lent
}

// NewReserve returns the Reserve at path. The file appears with the first append.
func NewReserve(disk vfs.FS, path string) *Reserve {
	return &Reserve{disk: disk, path: path, lock: semaphore.NewWeighted(1)}
}

// keep fails unless the reserve has need bytes to spare.
func (r *Reserve) keep(need int64) error {
	need = (need/reserveStep + 2) * reserveStep
	if r == nil || r.size.Load() >= need {
		return nil
	}
	_ = r.lock.Acquire(context.Background(), 1)
	defer r.lock.Release(1)
	return r.grow(max(need, r.most))
}

func (r *Reserve) grow(size int64) error {
	if Reachable(r.disk, r.path) != nil {
		_ = r.disk.Remove(r.path) // it holds nothing, and the next line reports the rest
	}
	f, err := r.disk.OpenReadWrite(r.path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	// Any other error is a file system that cannot set space aside.
	if err = f.Preallocate(0, size); !full(err) {
		_, err = f.WriteAt([]byte{0}, size-1)
	}
	if err = errors.Join(err, f.Close()); err == nil {
		r.most = size
		r.size.Store(size)
	}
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
	r.size.Store(0)
	if info, err := r.disk.Stat(r.path); err == nil {
		r.most = max(r.most, info.Size())
		_ = r.disk.Remove(r.path) // if it stays, free fails again and says why
	}
	err := free()
	_ = r.grow(max(r.most, reserveStep)) // the next append tries again
	return err
}

func full(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }
