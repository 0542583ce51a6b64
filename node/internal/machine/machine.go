//go:build linux || darwin

package machine

import (
	"errors"
	"os"
	"syscall"
)

// OpenFiles returns how many files the process has open, and how many it may.
func OpenFiles() (open, limit uint64) {
	var rlimit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &rlimit) != nil {
		return 0, 0
	}
	files, err := os.ReadDir("/dev/fd")
	if errors.Is(err, syscall.EMFILE) {
		return rlimit.Cur, rlimit.Cur
	}
	return uint64(len(files)), rlimit.Cur
}
