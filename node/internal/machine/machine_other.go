//go:build !linux && !darwin

package machine

func OpenFiles() (open, limit uint64) { return 0, 0 }

func FreeDisk(string) (free, size uint64) { return 0, 0 }

func UDPBuffer() uint64 { return 0 }
