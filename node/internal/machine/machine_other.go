//go:build !linux && !darwin

package machine

func OpenFiles() (open, limit uint64) { return 0, 0 }
