package store

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"
)

func walSize(t *testing.T, disk vfs.FS) int64 {
	names, err := disk.List("/db")
	require.NoError(t, err)
	info, err := disk.Stat("/db/" + slices.Max(slices.DeleteFunc(names, func(name string) bool { return !strings.HasSuffix(name, ".log") })))
	require.NoError(t, err)
	return info.Size()
}

func TestSmallAppendsSeldomGrowTheWAL(t *testing.T) {
	batch, disk := batchMaker(t), vfs.NewMem()
	s, err := Open(disk, "/db", unbounded(t))
	require.NoError(t, err)
	defer s.Close()

	require.NoError(t, s.Append(batch(0, 1, 2*smallSync), nil))
	require.Less(t, walSize(t, disk), int64(2*smallSync+1024), "a large append gets no zeros")
	sizes := map[int64]bool{}
	for lsn := range uint64(200) {
		require.NoError(t, s.Append(batch(1+lsn, 1, 256), nil))
		sizes[walSize(t, disk)] = true
	}
	require.LessOrEqual(t, len(sizes), 3)
}

// crashing opens a Store that records, before each sync, what a power loss could leave.
func crashing(t *testing.T, disk *vfs.MemFS, rng *rand.Rand) (s *Store, remains func() []*vfs.MemFS) {
	var mu sync.Mutex
	var left []*vfs.MemFS
	rng = rand.New(rand.NewPCG(rng.Uint64(), 0)) // Pebble's goroutines use it
	s, err := Open(errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData {
			mu.Lock()
			defer mu.Unlock()
			left = append(left, disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50, RNG: rng}))
		}
		return nil
	})), "/db", unbounded(t))
	require.NoError(t, err)
	return s, func() []*vfs.MemFS {
		mu.Lock()
		defer mu.Unlock()
		taken := left
		left = nil
		return taken
	}
}

// Inside the zeros, any of a write's blocks may reach the disk without the
// others. The power then fails again, during the recovery or after it.
func TestPowerLossInsideTheZerosLosesNothing(t *testing.T) {
	batch := batchMaker(t)
	holds := func(s *Store, acked uint64) {
		got, err := s.ReadDisk(0, math.MaxInt)
		require.NoError(t, err)
		require.Contains(t, []uint64{acked, acked + 1}, uint64(len(got)))
		require.NoError(t, s.Close())
	}
	for seed := range uint64(8) {
		rng := rand.New(rand.NewPCG(seed, 0))
		s, remains := crashing(t, vfs.NewCrashableMem(), rng)
		remains()
		// The first append is torn most often, since it leaves a WAL without a record.
		for acked := range []uint64{50, 1, 1, 1, 1, 1, 1, 1}[seed] {
			require.NoError(t, s.Append(batch(acked, 1, rng.IntN(smallSync-1024)), nil))
			for _, disk := range remains() {
				recovered, again := crashing(t, disk, rng)
				twice := append(again(), disk.CrashClone(vfs.CrashCloneCfg{}))
				holds(recovered, acked)
				if acked > 0 {
					twice = twice[rng.IntN(len(twice)):][:1]
				}
				for _, disk := range twice {
					s, err := Open(disk, "/db", unbounded(t))
					require.NoError(t, err, "seed %d, append %d", seed, acked+1)
					holds(s, acked)
				}
			}
		}
		require.NoError(t, s.Close())
	}
}
