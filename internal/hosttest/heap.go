package hosttest

import "runtime"

// LiveHeap collects the garbage, and returns the bytes that remain.
func LiveHeap() int64 {
	runtime.GC()
	runtime.GC() // the second empties sync.Pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
