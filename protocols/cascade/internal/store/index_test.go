package store

import (
	"errors"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/protocols/cascade/internal/chain"
)

func TestBatchesOfVersion1StayBesideNewOnes(t *testing.T) {
	batch, disk := batchMaker(t), vfs.NewCrashableMem()
	require.NoError(t, MakeDir(disk, "/db"))
	o := options(newGuard(disk))
	o.MemTableSize = 32 << 20
	db, err := pebble.Open("/db", o)
	require.NoError(t, err)
	var all []chain.Batch
	var tip position
	for _, size := range []int{10, 2 * memTableSize, 10, 10} {
		all = append(all, batch(tip.lsn, 1, size)...)
		raw := all[tip.lsn].Raw
		tip = position{tip.lsn + 1, tip.offset + uint64(len(raw))}
		require.NoError(t, db.Set(tip.key(), raw, pebble.Sync))
	}
	var last interface{ Close() error } = db
	crash := func(want []chain.Batch) *Store {
		disk = disk.CrashClone(vfs.CrashCloneCfg{})
		require.NoError(t, errors.Join(last.Close(), Check(disk, "/db", Expected{WAL: true})))
		s, err := Open(disk, "/db", unbounded(t))
		require.NoError(t, err)
		requireHolds(t, s, want)
		size := 0
		for _, b := range want {
			size += len(b.Raw)
		}
		require.EqualValues(t, size, s.Bytes())
		last = s
		return s
	}

	s := crash(all)
	require.NoError(t, s.Truncate(3))
	all = append(append(all[:3], batch(3, 1, 20)...), batch(4, 1, 20)...)
	require.NoError(t, errors.Join(s.Append(all[3:4], nil), s.Append(all[4:], nil)))
	for _, lsn := range []uint64{1, 4} {
		_, err = s.Prune(lsn)
		require.NoError(t, err)
		s = crash(all[lsn:])
	}
	require.NoError(t, s.Close())
}
