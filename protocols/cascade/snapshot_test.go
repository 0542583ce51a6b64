package cascade

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestLateFollowerGetsASnapshotAndEveryRecordAfterIt(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.writer()
		writer.write("a", 200)
		state := appState("s", 3<<20)
		put := writer.put(105, state)
		require.Equal(t, Snapshot{Bookmark{1, 105}, put.Digest, 3 << 20, sha256.Sum256(state), writer.id, true}, put)
		writer.open(LogConfig{Writers: ids(writer), RetainBytes: 1})
		time.Sleep(3 * tick)
		require.EqualValues(t, 101, writer.Status().First, "pruning by size stops at the snapshot")

		// During the copy the writer appends, publishes twice more, and prunes on.
		c.net.SetBandwidth(writer.ip, 2_000_000)
		stop := writer.keepWriting()
		late := c.joined(writer)
		late.until(soon, "a fetch that nobody asked for", func(st Status) bool { return st.Snapshots.Fetched > 0 })
		require.Len(t, writer.Status().Slots, 1)
		writer.put(190, appState("t", 10))
		writer.put(200, appState("u", 10))
		st := late.until(soon, "the snapshot", func(st Status) bool { return st.Snapshots.Held == 1 })
		stop()
		require.Equal(t, []uint64{105, 100}, []uint64{st.Snapshots.Newest, st.Missed})
		require.EqualValues(t, 201, writer.Status().First)
		require.Len(t, writer.snapshotFiles(), 2)
		converge(writer, late)
		late.holds("a", 101, writer.Status().Applied)

		var listed []string
		for _, s := range late.Snapshots(t.Context()) {
			listed = append(listed, fmt.Sprint(s.Bookmark, " ", s.Held))
		}
		require.Equal(t, []string{"1:200 false", "1:190 false", "1:105 true"}, listed)
		late.gets(200, appState("u", 10))
		writer.stop()
		late.crash()
		require.EqualValues(t, 100, late.start().Status().Missed)
		late.gets(200, appState("u", 10))
	})
}

func TestPrunedFollowerStartsAgainFromASnapshot(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.writer()
		leaf := c.pinned(writer, func(cfg *Config) { cfg.NoSnapshots = true })
		writer.write("a", 10)
		converge(writer, leaf)
		_, err := leaf.OpenSnapshot(t.Context())
		require.ErrorIs(t, err, ErrNotFound)
		leaf.stop()
		writer.write("a", 100)
		writer.put(80, nil)
		require.NoError(t, writer.DropSlot(leaf.id))
		writer.prune(80)

		require.Contains(t, leaf.start().inState(StatePruned).Reason, "snapshot at LSN 80")
		require.False(t, leaf.gets(80, nil).Held)
		require.Empty(t, leaf.snapshotFiles(), "it has opted out")
		converge(writer, leaf)
		leaf.holds("a", 81, 100)
	})
}

func TestRefusedSnapshotStoresNothing(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.writer()
		full := fillable(writer, false)
		writer.write("a", 50)
		writer.prune(10)
		put := func(n *node, lsn uint64, state io.Reader) error {
			_, err := n.PutSnapshot(t.Context(), lsn, state)
			return err
		}
		for lsn, want := range map[uint64]error{0: ErrInvalid, 9: ErrPruned, 51: ErrInvalid} {
			require.ErrorIs(t, put(writer, lsn, strings.NewReader("s")), want)
		}
		require.ErrorIs(t, put(c.pinned(writer), 10, strings.NewReader("s")), ErrNotWriter)
		require.ErrorIs(t, put(writer, 10, io.MultiReader(strings.NewReader("s"), iotest.ErrReader(io.ErrUnexpectedEOF))), io.ErrUnexpectedEOF)
		full.Store(true)
		require.ErrorIs(t, put(writer, 10, strings.NewReader("s")), ErrStorage)
		full.Store(false)
		require.Empty(t, writer.snapshotFiles())

		writer.put(30, []byte("mistake"))
		writer.put(20, nil)
		writer.put(30, []byte("right"))
		require.ErrorIs(t, put(writer, 10, strings.NewReader("s")), ErrInvalid, "it would not be kept")
		require.Len(t, writer.snapshotFiles(), 2)
		writer.gets(30, []byte("right"))
	})
}

func TestSnapshotOfAReplacedHistoryIsNeverServed(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writers := c.group(2, LogConfig{})
		old, heir := writers[0], writers[1]
		old.write("a", 10)
		converge(old, heir)
		old.put(10, []byte("kept"))
		heir.gets(10, []byte("kept"))
		c.net.Isolate(heir.ip)
		old.write("lost", 20)
		old.put(20, []byte("lost"))
		heir.promote()
		heir.write("a", 30)
		c.net.Heal()

		old.connect(heir).inState(StateDiverged)
		_, err := old.OpenSnapshot(t.Context())
		require.ErrorIs(t, err, ErrDiverged)
		old.resync()
		for _, n := range []*node{old, heir, c.joined(old)} {
			n.gets(10, []byte("kept"))
			require.Len(t, n.Snapshots(t.Context()), 1)
		}
		require.Len(t, old.snapshotFiles(), 1)
	})
}

func TestApplicationChoosesAmongSharedWritersSnapshots(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writers := c.group(2, LogConfig{Shared: true})
		for _, w := range writers {
			w.decide("a", "agreed", 10, 30)
		}
		writers[0].put(20, []byte("true"))
		writers[1].put(30, []byte("false"))
		checks := 0
		n := c.add().connect(writers...).open(LogConfig{Writers: ids(writers...), Shared: true, VerifySnapshot: func(_ Snapshot, state io.Reader) error {
			checks++
			if b, err := io.ReadAll(state); string(b) != "true" {
				return errors.Join(err, errors.New("wrong state root"))
			}
			return nil
		}})
		for range 2 {
			require.Equal(t, writers[0].id, n.gets(20, []byte("true")).Writer)
		}
		require.Equal(t, 2, checks, "each is checked once")
		require.Len(t, n.snapshotFiles(), 1)
	})
}
