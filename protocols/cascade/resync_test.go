package cascade

import (
	"encoding/json"
	"strings"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/protocols/cascade/internal/chain"
	"github.com/foggara/foggara/protocols/cascade/internal/pb"
)

// saved returns the records in a resync's file.
func (n *node) saved(result ResyncResult) (records []Record) {
	f, err := n.disk.Open(result.File)
	require.NoError(n.c.t, err)
	defer f.Close()
	for lines := json.NewDecoder(f); lines.More(); {
		var r savedRecord
		require.NoError(n.c.t, lines.Decode(&r))
		records = append(records, Record(r))
	}
	return records
}

func TestWriterThatLostItsDiskDiverges(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.writer()
		leaf := c.pinned(writer)
		writer.write("a", 100)
		converge(writer, leaf)

		st := writer.wipe().inState(StateDiverged)
		require.Contains(t, st.Reason, "sealed LSN 100")
		_, err := writer.Append(t.Context(), nil)
		require.ErrorIs(t, err, ErrDiverged)

		writer.resync()
		_, err = writer.Append(t.Context(), nil)
		require.ErrorIs(t, err, ErrNotWriter, "it must not write term 1 again")
		writer.until(soon, "it gets its records back", func(st Status) bool { return st.Applied == 100 })
		require.Equal(t, Bookmark{101, 100}, writer.promote())
		writer.write("a", 120)
		converge(writer, leaf)
		leaf.holds("a", 1, 120)
	})
}

func TestForkWithinATermIsLocated(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.writer()
		leaf := c.pinned(writer)
		writer.write("a", 200)
		converge(writer, leaf)
		writer.stop()
		backup := writer.disk.CrashClone(vfs.CrashCloneCfg{})
		writer.start().write("a", 300)
		converge(writer, leaf)

		// Restored from its backup, the writer seals other records before it hears anybody.
		leaf.stop()
		writer.stop()
		writer.disk = backup
		writer.start().write("b", 400)
		writer.topic.Leave() // or the leaf might hear the other history first
		leaf.start()

		// The leaf's hello shows the writer its own signature on another history.
		st := writer.inState(StateDiverged)
		require.Equal(t, writer.id, st.Conflicts[0].Writer)
		result := writer.resync()
		require.Equal(t, ResyncResult{Applied: 200, Dropped: 200, File: result.File}, result)
		writer.until(soon, "it takes the leaf's history", func(st Status) bool { return st.Applied == 300 })
		writer.holds("a", 1, 300)
	})
}

func TestResyncLeavesAForkThatIsAllPruned(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.writer()
		leaf := c.pinned(writer)
		writer.write("lost", 10)
		converge(writer, leaf)
		leaf.prune(10)
		leaf.stop()
		writer.wipe().write("a", 20)

		leaf.start().inState(StateDiverged)
		require.Zero(t, leaf.resync().Applied)
	})
}

func TestResyncThatTheDiskFailsCanBeRepeated(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writers := c.group(2, LogConfig{})
		old, heir := writers[0], writers[1]
		old.write("a", 10)
		converge(old, heir)
		c.net.Isolate(heir.ip)
		old.write("lost", 20)
		heir.promote()
		heir.write("a", 30)
		c.net.Heal()
		broken := failing(old, false, syscall.EIO, func(op errorfs.Op) bool { return isSync(op) && strings.HasSuffix(op.Path, ".log") })
		old.connect(heir).inState(StateDiverged)

		broken.Store(true)
		failed, err := old.Resync(t.Context())
		require.ErrorIs(t, err, ErrStorage)
		require.Equal(t, StateDiverged, old.Status().State)
		broken.Store(false)
		require.EqualValues(t, 10, old.resync().Applied)
		require.Len(t, old.saved(failed), 10)
		converge(heir, old)
		old.holds("a", 1, 30)
	})
}

func TestLiarCannotMakeResyncDropMore(t *testing.T) {
	for name, answer := range map[string]pb.Answer{"behind": pb.Answer_ANSWER_BEHIND, "pruned": pb.Answer_ANSWER_PRUNED} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				writer := c.writer()
				liar, leaf := c.pinned(writer), c.pinned(writer)
				writer.write("a", 200)
				writer.stop()
				backup := writer.disk.CrashClone(vfs.CrashCloneCfg{})
				writer.start().write("lost", 300)
				converge(writer, liar, leaf)
				writer.stop()
				c.net.Isolate(writer.ip)
				writer.disk = backup
				writer.start().write("a", 400)

				// The liar shows the writer's true seal, and nothing of where the fork began.
				liar.lie(refuse(answer, func(_ *node, m *pb.Reply) { m.Report.Tip = nil }))
				leaf.connect(liar).auditor.hear(t.Context(), liar.id, mustSeal(t, writer, 250))
				leaf.inState(StateDiverged)
				leaf.stop()
				require.EqualValues(t, 240, leaf.start().connect(liar).resync().Applied, "only the batch at 250 and those after it are refuted")

				liar.stop()
				writer.topic.Leave()
				leaf.auditor.hear(t.Context(), liar.id, mustSeal(t, writer, 240))
				leaf.inState(StateDiverged)
				c.net.Heal()
				require.EqualValues(t, 200, leaf.connect(writer).resync().Applied, "another node shows the rest")
				converge(writer, leaf)
			})
		})
	}
}

func mustSeal(t *testing.T, n *node, lsn uint64) *chain.Seal {
	seal, err := n.store.SealUpTo(lsn)
	require.NoError(t, err)
	return seal
}
