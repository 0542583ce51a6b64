package node

import (
	"fmt"
	"os"
	"slices"

	"github.com/gofrs/flock"
)

// homeLock keeps a home for one caller, and can take back what that caller made.
type homeLock struct {
	home *Home
	file *flock.Flock
	made []string // what the home lacked when it was locked
}

// takeHome locks dir and reads it. It looks before locking too, so that a home
// which is refused gains not even a lock file.
func takeHome(dir string) (*Home, *homeLock, error) {
	h, err := inspectHome(dir)
	if err == nil {
		err = h.checkReadable()
	}
	if err != nil {
		return nil, nil, err
	}
	l := &homeLock{home: h, file: flock.New(h.path(lockName))}
	before := h.absent()
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, nil, fmt.Errorf("cannot make the home (name one that you may write to): %w", err)
	}
	if err := l.take(); err != nil {
		return nil, nil, err
	}
	// What another caller made before this one had the lock is not this one's.
	now := h.absent()
	l.made = slices.DeleteFunc(before, func(path string) bool {
		return path != dir && path != l.file.Path() && !slices.Contains(now, path)
	})
	if h, err = inspectHome(dir); err != nil {
		_ = l.release(err)
		return nil, nil, err
	}
	return h, l, nil
}

func (l *homeLock) take() error {
	switch ok, err := l.file.TryLock(); {
	case err != nil:
		return fmt.Errorf("cannot lock the home (check that you own it): %w", err)
	case !ok:
		return fmt.Errorf("the home %s is %w: stop that one, or use another home", l.home.dir, ErrHomeInUse)
	}
	return nil
}

// renew locks a new file if the old one was deleted, which would let a second node in.
func (l *homeLock) renew() error {
	if l.file.Locked() && l.home.has(lockName) {
		return nil
	}
	_ = l.file.Unlock()
	return l.take()
}

// release frees the home. After a failure it first removes what the home has gained.
func (l *homeLock) release(failure error) error {
	if failure != nil {
		for _, path := range l.made {
			if path == l.home.path(logsName) {
				_ = os.RemoveAll(path)
			} else {
				_ = os.Remove(path)
			}
		}
	}
	return l.file.Unlock()
}
