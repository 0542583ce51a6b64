package store

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	mrand "math/rand/v2"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/foggara/foggara/protocols/cascade/internal/chain"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// batchMaker returns a function that seals count records of a size after an LSN.
func batchMaker(t *testing.T) func(after uint64, count, size int) []chain.Batch {
	key, _, err := crypto.GenerateEd25519Key(rand.Reader)
	require.NoError(t, err)
	return func(after uint64, count, size int) []chain.Batch {
		var w chain.Builder
		for range count {
			w.Add(make([]byte, size), nil)
		}
		batches, err := w.Seal(chain.Digest{}, "writer", key, 1, after, chain.Digest{})
		require.NoError(t, err)
		return batches
	}
}

var errRefused = errors.New("refused")

func refuse() error { return errRefused }

func ends(batches []chain.Batch) (lsns []uint64) {
	for _, b := range batches {
		lsns = append(lsns, b.Seal.Last)
	}
	return lsns
}

func requireHolds(t *testing.T, s *Store, want []chain.Batch) {
	t.Helper()
	for _, read := range []func(uint64, int) ([]chain.Batch, error){s.Read, s.ReadDisk} {
		got, err := read(0, math.MaxInt)
		require.NoError(t, err)
		require.Equal(t, ends(want), ends(got))
		require.True(t, slices.EqualFunc(want, got, func(a, b chain.Batch) bool { return bytes.Equal(a.Raw, b.Raw) }))
	}
}

func TestStoreAgreesWithAList(t *testing.T) {
	batch := batchMaker(t)
	for seed := range uint64(4) {
		rng, disk := mrand.New(mrand.NewPCG(seed, 0)), vfs.NewCrashableMem()
		s, err := Open(disk, "/db", unbounded(t))
		require.NoError(t, err)
		var model []chain.Batch
		var tip, base uint64
		for range 150 {
			switch lsn := base + rng.Uint64N(tip-base+1); rng.IntN(20) {
			case 0:
				_, err = s.Prune(lsn)
				model, base = slices.DeleteFunc(model, func(b chain.Batch) bool { return b.Seal.Last <= lsn }), lsn
			case 1:
				err = s.Truncate(lsn)
				model, tip = slices.DeleteFunc(model, func(b chain.Batch) bool { return b.Seal.Last > lsn }), lsn
			case 2:
				disk = disk.CrashClone(vfs.CrashCloneCfg{})
				require.NoError(t, s.Close())
				s, err = Open(disk, "/db", unbounded(t))
			case 3:
				require.ErrorIs(t, s.Append(batch(tip, 1+rng.IntN(20), 10), refuse), errRefused)
			default:
				more := batch(tip, 1+rng.IntN(20), rng.IntN(100))
				err = s.Append(more, nil)
				model, tip = append(model, more...), more[0].Seal.Last
			}
			require.NoError(t, err)
			requireHolds(t, s, model)

			keep := rng.Uint64N(s.Bytes() + 2)
			var size, boundary uint64
			for _, b := range slices.Backward(model) {
				if size >= keep && boundary == 0 {
					boundary = b.Seal.Last
				}
				size += uint64(len(b.Raw))
			}
			got, err := s.Boundary(keep)
			require.NoError(t, err)
			require.Equal(t, []uint64{size, boundary}, []uint64{s.Bytes(), got}, "seed %d", seed)
		}
		require.NoError(t, s.Close())
	}
}

// The disk fails at each operation in turn: in a segment, the WAL, a table, the
// manifest or a directory. Pebble alone would end the process at many of them.
func TestDiskFailureAtAnyMomentLosesNothing(t *testing.T) {
	batch, step := batchMaker(t), int64(1)
	if testing.Short() {
		step = 5
	}
	changes := []errorfs.OpKind{errorfs.OpCreate, errorfs.OpFileWrite, errorfs.OpFileWriteAt, errorfs.OpFileSync, errorfs.OpFileSyncData, errorfs.OpRename}
	for failAt, failed := int64(0), true; failed; failAt += step {
		var left atomic.Int64
		left.Store(math.MaxInt64)
		mem := vfs.NewCrashableMem()
		s, err := Open(errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if slices.Contains(changes, op.Kind) && left.Add(-1) < 0 {
				return syscall.ENOSPC
			}
			return nil
		})), "/db", unbounded(t))
		require.NoError(t, err)

		left.Store(failAt)
		var acked []chain.Batch
		var tip uint64
		add := func() error {
			more := batch(tip, 1, []int{300, 140_000}[tip%2])
			err := s.Append(more, nil)
			if err == nil {
				acked, tip = append(acked, more...), tip+1
			}
			return err
		}
		for i := range 6 {
			if err := add(); err != nil {
				require.ErrorIs(t, err, syscall.ENOSPC)
			}
			if i == 1 {
				require.Error(t, s.Append(batch(tip, 9, 10), refuse))
			}
			if i == 3 {
				_, _ = s.Prune(1) // it flushes, and edits the manifest
			}
		}
		failed = left.Load() < 0
		survives := func(s *Store, exactly bool) {
			got, err := s.ReadDisk(1, math.MaxInt)
			require.NoError(t, err, "failure at %d", failAt)
			want := ends(acked[min(1, len(acked)):])
			if !exactly && len(got) > len(want) {
				got = got[:len(want)] // a write whose sync failed may be there
			}
			require.Equal(t, fmt.Sprint(want), fmt.Sprint(ends(got)), "failure at %d", failAt)
		}
		crash := func(exactly bool) {
			after, err := Open(mem.CrashClone(vfs.CrashCloneCfg{}), "/db", unbounded(t))
			require.NoError(t, err, "failure at %d", failAt)
			survives(after, exactly)
			require.NoError(t, after.Close())
		}
		survives(s, true)
		crash(false)

		left.Store(math.MaxInt64)
		require.NoError(t, add(), "failure at %d", failAt)
		survives(s, true)
		crash(true)
		require.NoError(t, s.Close())
	}
}

func FuzzReadState(f *testing.F) {
	disk := vfs.NewMem()
	contents := func(t testing.TB) []byte {
		file, err := disk.Open("/state")
		require.NoError(t, err)
		defer file.Close()
		b, err := io.ReadAll(file)
		require.NoError(t, err)
		return b
	}
	require.NoError(f, WriteState(disk, "/state", []byte("some state")))
	f.Add(contents(f))
	f.Add([]byte(stateMagic))
	f.Fuzz(func(t *testing.T, data []byte) {
		require.NoError(t, WriteFile(disk, "/state", func(w io.Writer) error { _, err := w.Write(data); return err }))
		if state, err := ReadState(disk, "/state"); err == nil {
			require.NoError(t, WriteState(disk, "/state", state))
			require.Equal(t, data[len(stateMagic)+1:], contents(t)[len(stateMagic)+1:], "only the version may rise")
		}
	})
}

func unbounded(t testing.TB) *Shared {
	shared := NewShared(nil, nil)
	t.Cleanup(shared.Close)
	return shared
}
