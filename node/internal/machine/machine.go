//go:build linux || darwin

package machine

import (
	"cmp"
	"errors"
	"os"
	"strconv"
	"strings"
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

// FreeDisk returns the bytes that the process may still write at path, and the disk's size.
func FreeDisk(path string) (free, size uint64) {
	var disk syscall.Statfs_t
	if syscall.Statfs(path, &disk) != nil {
		return 0, 0
	}
	return disk.Bavail * uint64(disk.Bsize), disk.Blocks * uint64(disk.Bsize)
}

// UDPBuffer returns the largest buffer that a UDP socket may have in both directions.
func UDPBuffer() (most uint64) {
	for _, name := range []string{"rmem_max", "wmem_max"} {
		data, _ := os.ReadFile("/proc/sys/net/core/" + name)
		size, _ := strconv.ParseUint(strings.TrimSpace(string(data)), 10, 64)
		most = min(cmp.Or(most, size), size)
	}
	return most
}
