package cascade

import (
	"errors"
	"math"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
)

func lagCap(bytes uint64) func(*Config) { return func(c *Config) { c.LagCap = bytes } }

func TestAbsentLeafHoldsItsRecordsOnEveryNodeAbove(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.writer()
		relay := c.pinned(writer)
		leaf := c.pinned(relay)
		writer.write("a", 100)
		converge(writer, relay, leaf)
		writer.confirms(100)

		leaf.crash()
		writer.write("a", 5000)
		converge(writer, relay)
		result := writer.prune(math.MaxUint64)
		require.Equal(t, PruneResult{First: 101, Bytes: result.Bytes, HeldBy: relay.id, HeldAt: 100}, result)

		relay.crash()
		relay.start()
		writer.write("a", 5010)
		converge(writer, relay)
		require.EqualValues(t, 101, writer.prune(5010).First, "the relay's restart must not let go of the leaf's records")
		require.Equal(t, leaf.id, relay.prune(5010).HeldBy)
		writer.crash()
		require.EqualValues(t, 101, writer.start().prune(5010).First, "nor the writer's")

		before := writer.diskUse()
		converge(writer, leaf.start())
		leaf.holds("a", 1, 5010)
		writer.confirms(5010)
		result = writer.prune(5010)
		require.Equal(t, PruneResult{First: 5011, Bytes: result.Bytes}, result)
		require.Greater(t, result.Bytes, uint64(4910*200))
		require.Zero(t, writer.Status().Bytes)
		hosttest.Eventually(t, soon, "the space is freed", func() bool { return writer.diskUse() < before/10 })

		writer.crash()
		writer.start().write("a", 5020)
		converge(writer, relay, leaf)
		writer.holds("a", 5011, 5020)
	})
}

func TestLeafBeyondTheLagCapIsPrunedUntilResync(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		small := lagCap(50_000)
		writer := c.writer(small)
		relay := c.pinned(writer, small)
		leaf, sibling := c.pinned(relay), c.pinned(relay)
		writer.write("a", 100)
		converge(writer, leaf, sibling)
		leaf.stop()

		writer.write("a", 1000)
		for _, n := range []*node{writer, relay} {
			n.confirms(1000)
			require.EqualValues(t, 901, n.prune(900).First)
		}
		writer.write("a", 1010)
		converge(writer, relay, sibling)

		st := leaf.start().inState(StatePruned)
		require.EqualValues(t, 100, st.Applied, "a follower never skips a gap by itself")
		require.Contains(t, st.Reason, "resync")
		time.Sleep(20 * time.Second)
		require.Equal(t, StatePruned, leaf.Status().State)
		leaf.holds("a", 1, 100)

		result := leaf.resync()
		require.Equal(t, ResyncResult{Dropped: 100, File: result.File}, result)
		converge(writer, leaf)
		leaf.holds("a", 901, 1010)
		leaf.crash()
		leaf.start().holds("a", 901, 1010)
	})
}

func TestLiveRelayIsNotCutOffForItsLeaf(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.writer(lagCap(50_000))
		relay := c.pinned(writer)
		leaf := c.pinned(relay)
		writer.write("a", 10)
		converge(writer, leaf)
		leaf.stop()
		writer.write("a", 1000)
		writer.confirms(1000)
		require.EqualValues(t, 10, relay.Status().Confirmed)

		c.net.Isolate(relay.ip)
		writer.write("a", 1050)
		result := writer.prune(1050)
		require.Equal(t, relay.id, result.HeldBy)
		require.EqualValues(t, 1001, result.First, "the slot holds at the relay's own position")
		c.net.Heal()
		converge(writer, relay, leaf.start())
	})
}

func TestWipedFollowerGetsTheWholeLog(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.writer()
		relay := c.pinned(writer)
		leaf := c.pinned(relay)
		writer.write("a", 500)
		converge(writer, leaf)
		writer.confirms(500)

		converge(writer, leaf.wipe())
		leaf.holds("a", 1, 500)
		converge(writer, relay.wipe(), leaf)
		relay.holds("a", 1, 500)
	})
}

func TestNewLowLeafLowersTheSlotsAboveIt(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.writer()
		relay := c.pinned(writer)
		writer.write("a", 100)
		writer.confirms(100)
		converge(writer, relay)

		// It gets a slot, and accepts no record.
		refuse := func(Record) error { return ErrInvalid }
		leaf := c.add().open(LogConfig{Writers: ids(writer), From: relay.addr(), Verify: refuse})
		writer.confirms(0)
		require.Empty(t, relay.Holders(Bookmark{1, 1}))
		require.Equal(t, ids(relay), writer.Holders(Bookmark{1, 100}), "the relay itself can serve it")
		require.Empty(t, writer.Holders(Bookmark{2, 100}))

		time.Sleep(100 * time.Millisecond)
		for _, n := range []*node{leaf, relay, writer} {
			n.crash()
		}
		require.Equal(t, []SlotStatus{{ID: relay.id, Applied: 100, AbsentSince: time.Now()}}, writer.start().Status().Slots,
			"a lowered slot is synced at once")
	})
}

func TestSlotsOfAbsentFollowersExpireAndAreCapped(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		validator := c.add()
		writer := c.writer(func(cfg *Config) {
			cfg.SlotExpiry, cfg.MaxAbsentSlots = 2*time.Minute, 2
			cfg.Preferred = func(id peer.ID) bool { return id == validator.id }
		})
		validator.open(LogConfig{Writers: ids(writer), From: writer.addr()})
		followers := []*node{validator, c.pinned(writer), c.pinned(writer)}
		writer.write("a", 10)
		converge(writer, followers...)
		for _, n := range followers {
			n.stop()
			time.Sleep(time.Second)
		}
		var kept []peer.ID
		for _, s := range writer.Status().Slots {
			kept = append(kept, s.ID)
		}
		require.ElementsMatch(t, ids(validator, followers[2]), kept)

		time.Sleep(time.Minute)
		writer.stop()
		require.Len(t, writer.start().Status().Slots, 2)
		writer.until(70*time.Second, "absence counts across a restart", func(st Status) bool { return len(st.Slots) == 0 })
	})
}

func TestSizeLimitPrunesAsFarAsSlotsAllow(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.writer()
		writer.open(LogConfig{Writers: ids(writer), RetainBytes: 10_000})
		leaf := c.pinned(writer)
		leaf.fedBy(writer)
		writer.write("a", 100)
		converge(writer, leaf)
		writer.confirms(100)
		leaf.stop()
		writer.write("a", 1000)
		time.Sleep(5 * time.Second)
		require.EqualValues(t, 101, writer.Status().First)

		converge(writer, leaf.start())
		st := writer.until(soon, "retention", func(st Status) bool { return st.Bytes < 13_000 })
		require.GreaterOrEqual(t, st.Bytes, uint64(10_000))
		writer.holds("a", st.First, 1000)
		leaf.holds("a", 1, 1000)
	})
}

func TestConnectedFollowerBeyondTheLagCapHoldsNothing(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.writer(lagCap(50_000))
		resume := make(chan struct{})
		slow := c.add().open(LogConfig{Writers: ids(writer), From: writer.addr(), Verify: func(Record) error { <-resume; return nil }})
		slow.fedBy(writer)
		writer.write("a", 500)
		time.Sleep(2 * tick)
		require.EqualValues(t, 501, writer.prune(500).First)
		time.Sleep(2 * tick)
		require.Equal(t, []SlotStatus{{ID: slow.id, Connected: true, Lapsed: true}}, writer.Status().Slots)

		close(resume) // its records were already on the way
		converge(writer, slow)
		writer.until(soon, "the slot holds again", func(st Status) bool { return !st.Slots[0].Lapsed })
	})
}

// smallDisk is a disk of a size, as the files in a log's directories fill it.
type smallDisk struct {
	*vfs.MemFS
	size int64
}

func (d smallDisk) used(dir string) (bytes int64) {
	names, _ := d.List(dir)
	for _, name := range names {
		if info, err := d.Stat(d.PathJoin(dir, name)); err == nil && info.IsDir() {
			bytes += d.used(d.PathJoin(dir, name))
		} else if err == nil {
			bytes += info.Size()
		}
	}
	return bytes
}

func (d smallDisk) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := d.MemFS.Create(name, category)
	return smallFile{f, d}, err
}

func (d smallDisk) OpenReadWrite(name string, category vfs.DiskWriteCategory, _ ...vfs.OpenOption) (vfs.File, error) {
	f, err := d.MemFS.OpenReadWrite(name, category)
	return smallFile{f, d}, err
}

type smallFile struct {
	vfs.File
	disk smallDisk
}

func (f smallFile) Write(p []byte) (int, error) {
	if f.disk.used("/")+int64(len(p)) > f.disk.size {
		return 0, syscall.ENOSPC
	}
	return f.File.Write(p)
}

func (f smallFile) WriteAt(p []byte, at int64) (int, error) {
	if info, _ := f.Stat(); f.disk.used("/")+at+int64(len(p))-info.Size() > f.disk.size {
		return 0, syscall.ENOSPC
	}
	return f.File.WriteAt(p, at)
}

func TestFullDiskCanBePruned(t *testing.T) {
	for _, restart := range []bool{false, true} {
		disk := smallDisk{vfs.NewMem(), 20 << 20}
		if testing.Short() {
			disk.size = 8 << 20
		}
		l := realWriter(t, Config{Dir: "/logs", fs: disk})
		var err error
		for err == nil {
			_, err = l.Append(t.Context(), make([]byte, 100_000))
		}
		require.ErrorIs(t, err, syscall.ENOSPC)
		// Another program takes the rest, to the last byte.
		other, err := disk.MemFS.Create("/other", vfs.WriteCategoryUnspecified)
		require.NoError(t, err)
		_, err = other.Write(make([]byte, max(0, disk.size-disk.used("/"))))
		require.NoError(t, errors.Join(err, other.Close()))
		if restart {
			l = reopen(t, l)
		}

		end := l.Status().Applied
		result, err := l.Prune(t.Context(), end)
		require.NoError(t, err)
		require.Equal(t, end+1, result.First)
		require.Greater(t, result.Bytes, end*100_000)
		hosttest.Eventually(t, time.Minute, "an append fits", func() bool { _, err := l.Append(t.Context(), nil); return err == nil })
		require.Equal(t, end+1, reopen(t, l).Status().Applied)
	}
}
