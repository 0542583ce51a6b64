package store

import (
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/protocols/cascade/internal/chain"
)

func segmentsOf(t *testing.T, s *Store) []string {
	names, err := s.disk.List(s.dir)
	require.NoError(t, err)
	return slices.Sorted(slices.Values(slices.DeleteFunc(names, func(name string) bool { return !strings.HasSuffix(name, segmentSuffix) })))
}

func TestSmallAppendsSeldomGrowTheSegment(t *testing.T) {
	batch, disk := batchMaker(t), vfs.NewMem()
	s, err := Open(disk, "/db", unbounded(t))
	require.NoError(t, err)
	defer s.Close()
	size := func() int64 {
		info, err := disk.Stat("/db/" + segmentName(1))
		require.NoError(t, err)
		return info.Size()
	}

	require.NoError(t, s.Append(batch(0, 1, 2*smallSync), nil))
	require.Less(t, size(), int64(2*smallSync+1024), "a large append gets no zeros")
	sizes := map[int64]bool{}
	for lsn := range uint64(200) {
		require.NoError(t, s.Append(batch(1+lsn, 1, 256), nil))
		sizes[size()] = true
	}
	require.LessOrEqual(t, len(sizes), 3)
}

func TestSegmentsFillAndGoWhole(t *testing.T) {
	batch, dir := batchMaker(t), t.TempDir()
	s, err := Open(vfs.Default, dir, unbounded(t))
	require.NoError(t, err)
	var all []chain.Batch
	for lsn := uint64(0); lsn < 15; lsn += 3 { // two such commits fit a segment
		more := batch(lsn, 3, 1<<20)
		require.NoError(t, s.Append(more, nil))
		all = append(all, more...)
	}
	require.Equal(t, []string{segmentName(1), segmentName(7), segmentName(13)}, segmentsOf(t, s))
	requireHolds(t, s, all)

	_, err = s.Prune(11)
	require.NoError(t, errors.Join(err, s.Truncate(12)))
	require.Equal(t, []string{segmentName(7)}, segmentsOf(t, s))
	requireHolds(t, s, all[11:12])

	require.NoError(t, s.Append(batch(12, 1, 10), nil))
	_, err = s.Prune(13)
	require.NoError(t, err)
	require.Empty(t, segmentsOf(t, s), "the one being written goes too")
	last := batch(13, 1, 10)
	require.NoError(t, errors.Join(s.Append(last, nil), s.Close()))

	// A crash may come before the files are deleted.
	require.NoError(t, os.WriteFile(filepath.Join(dir, segmentName(7)), []byte("left"), 0o600))
	s, err = Open(vfs.Default, dir, unbounded(t))
	require.NoError(t, err)
	defer s.Close()
	_, err = s.Prune(13)
	require.NoError(t, err)
	require.Equal(t, []string{segmentName(14)}, segmentsOf(t, s))
	requireHolds(t, s, last)
}

func TestFailedAndRefusedCommitsLeaveNoFile(t *testing.T) {
	batch := batchMaker(t)
	s, err := Open(errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileWrite && strings.HasSuffix(op.Path, segmentName(5)) {
			return syscall.ENOSPC
		}
		return nil
	})), "/db", unbounded(t))
	require.NoError(t, err)
	defer s.Close()
	require.ErrorIs(t, s.Append(batch(0, 5, 10), nil), syscall.ENOSPC)
	require.Empty(t, segmentsOf(t, s))

	for lsn := range uint64(3) {
		require.ErrorIs(t, s.Append(batch(lsn, 9, 100), refuse), errRefused)
		require.NoError(t, s.Append(batch(lsn, 1, 10), nil))
	}
	require.Equal(t, []string{segmentName(1)}, segmentsOf(t, s))
	rest, err := io.ReadAll(io.NewSectionReader(s.tail.file, s.tail.end, s.tail.size))
	require.NoError(t, err)
	require.Equal(t, make([]byte, len(rest)), rest, "no byte of a refused batch stays")
}

// After a crash, most of the newest segment is not in the index.
func TestDamageBeforeTheLastCommitIsNoTornTail(t *testing.T) {
	batch, disk := batchMaker(t), vfs.NewCrashableMem()
	s, err := Open(disk, "/db", unbounded(t))
	require.NoError(t, err)
	for lsn := range uint64(5) {
		require.NoError(t, s.Append(batch(lsn, 1, 100), nil))
	}
	third, err := entryUpTo(s.db, 3)
	require.NoError(t, err)
	_, err = s.tail.file.WriteAt([]byte("damage"), third.at+headerSize+int64(third.size)/2)
	require.NoError(t, errors.Join(err, s.tail.file.Sync()))
	disk = disk.CrashClone(vfs.CrashCloneCfg{})
	require.NoError(t, s.Close())

	s, err = Open(disk, "/db", unbounded(t))
	require.NoError(t, err)
	defer s.Close()
	_, err = s.ReadDisk(2, 1)
	require.ErrorIs(t, err, ErrDamaged)
	later, err := s.ReadDisk(3, math.MaxInt)
	require.NoError(t, err)
	require.Equal(t, []uint64{4, 5}, ends(later))
}

// A process that is killed leaves what it wrote, synced or not.
func TestCommitFoundAtStartIsSyncedBeforeItShows(t *testing.T) {
	batch, disk := batchMaker(t), vfs.NewCrashableMem()
	s, err := Open(disk, "/db", unbounded(t))
	require.NoError(t, err)
	all := append(batch(0, 1, 10), batch(1, 1, 10)...)
	require.NoError(t, s.Append(all[:1], nil))
	s.tail.file = errorfs.WrapFile(s.tail.file, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSyncData {
			return syscall.EIO
		}
		return nil
	}))
	require.ErrorIs(t, s.Append(all[1:], nil), syscall.EIO)
	for range 2 {
		require.NoError(t, s.Close())
		s, err = Open(disk, "/db", unbounded(t))
		require.NoError(t, err)
		requireHolds(t, s, all)
		disk = disk.CrashClone(vfs.CrashCloneCfg{})
	}
	require.NoError(t, s.Close())
}

func FuzzUnindexed(f *testing.F) {
	first := entry{key: position{1, 0}, segment: 1}
	f.Add(append(header{key: position{2, 1}, size: 1, sum: checksum([]byte{7}), last: true}.append(make([]byte, headerSize)), 7))
	f.Fuzz(func(t *testing.T, data []byte) {
		disk := vfs.NewMem()
		require.NoError(t, WriteFile(disk, "/"+segmentName(1), func(w io.Writer) error { _, err := w.Write(slices.Clone(data)); return err }))
		entries, err := unindexed(disk, "/", first)
		require.NoError(t, err)
		before := first
		for _, e := range entries {
			require.Greater(t, e.key.lsn, before.key.lsn)
			require.LessOrEqual(t, int(e.at)+headerSize+e.size, len(data))
			before = e
		}
	})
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
		// The first append is torn most often, since it leaves a segment without a batch.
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

// The power fails before each sync of a random run. What is left passes Check, and
// holds the batches from before the step or those from after it.
func TestPowerLossAtAnyStepKeepsItWholeOrNotAtAll(t *testing.T) {
	batch, seeds := batchMaker(t), uint64(6)
	if testing.Short() {
		seeds = 1
	}
	for seed := range seeds {
		rng, disk := rand.New(rand.NewPCG(seed, 1)), vfs.NewCrashableMem()
		s, remains := crashing(t, disk, rng)
		remains()
		var model []uint64
		var tip, base uint64
		for step := range 60 {
			before, meanwhile := slices.Clone(model), []uint64(nil)
			switch lsn := base + rng.Uint64N(tip-base+1); rng.IntN(10) {
			case 0, 1:
				_, err := s.Prune(lsn)
				require.NoError(t, err)
				model, base = slices.DeleteFunc(model, func(end uint64) bool { return end <= lsn }), lsn
			case 2:
				require.NoError(t, s.Truncate(lsn))
				model, tip = slices.DeleteFunc(model, func(end uint64) bool { return end > lsn }), lsn
			case 3:
				require.ErrorIs(t, s.Append(batch(tip, 1, rng.IntN(9000)), refuse), errRefused)
				meanwhile = append(slices.Clone(model), tip+1)
			case 4:
				require.True(t, s.Flush())
			default:
				var more []chain.Batch
				for range 1 + rng.IntN(3) {
					more, tip = append(more, batch(tip, 1, rng.IntN(9000))...), tip+1
				}
				require.NoError(t, s.Append(more, nil))
				model = append(model, ends(more)...)
			}
			after := disk.CrashClone(vfs.CrashCloneCfg{})
			for _, left := range append(remains(), after) {
				want := Expected{WAL: true}
				if len(before) > 0 && len(model) > 0 {
					want.Synced = min(slices.Max(before), slices.Max(model))
				}
				require.NoError(t, Check(left, "/db", want), "seed %d, step %d", seed, step)
				again, err := Open(left, "/db", unbounded(t))
				require.NoError(t, err, "seed %d, step %d", seed, step)
				batches, err := again.ReadDisk(0, math.MaxInt)
				require.NoError(t, errors.Join(err, again.Close()))
				got := ends(batches)
				unfinished := left != after && (slices.Equal(got, before) || meanwhile != nil && slices.Equal(got, meanwhile))
				require.True(t, unfinished || slices.Equal(got, model), "seed %d, step %d: %v, between %v and %v", seed, step, got, before, model)
			}
		}
		require.NoError(t, s.Close())
	}
}
