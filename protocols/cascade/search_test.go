package cascade

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestEmptyFollowerIsNotTalkedIntoALateStart(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.writer()
		liar := c.pinned(writer)
		writer.write("a", 50)
		converge(writer, liar)
		requests := liar.lie(lies["says pruned"])
		victim := c.joined(liar)
		time.Sleep(3 * time.Second)
		require.Positive(t, requests.Load())
		converge(writer, victim.connect(writer))
		victim.holds("a", 1, 50)
	})
}

func TestNewFollowerStartsAtTheOldestRecordItCanFind(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.writer()
		deep := c.pinned(writer)
		shallow := c.pinned(deep)
		writer.write("a", 100)
		converge(writer, shallow)
		writer.confirms(100)
		writer.prune(60)
		deep.prune(20)
		shallow.prune(100)

		n := c.joined(shallow)
		converge(writer, n)
		n.holds("a", 21, 100)
		require.NoError(t, n.Wait(t.Context(), Bookmark{1, 5}), "a pruned record was applied")
		_, err := readAll(t.Context(), n.Log, 20)
		require.ErrorIs(t, err, ErrPruned)

		empty := c.pinned(shallow)
		converge(writer, empty)
		require.EqualValues(t, 101, empty.Status().First)
	})
}

func TestPrunedClearsWhenAFeederHasTheRecord(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.writer()
		archive, leaf := c.pinned(writer), c.joined(writer)
		writer.write("a", 10)
		converge(writer, archive, leaf)
		leaf.stop()
		writer.write("a", 100)
		converge(writer, archive)
		archive.stop()
		require.NoError(t, writer.DropSlot(leaf.id))
		require.NoError(t, writer.DropSlot(archive.id))
		require.ErrorIs(t, writer.DropSlot(leaf.id), ErrNotFound)
		writer.prune(50)

		leaf.start().connect(writer).inState(StatePruned)
		archive.start()
		converge(writer, leaf)
		leaf.holds("a", 1, 100)
	})
}

func TestNewFollowerCatchesUpWhileTheWriterIsDown(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.writer()
		relay := c.joined(writer)
		writer.write("a", 100)
		converge(writer, relay)
		writer.crash()
		relay.inState(StateNoFeeder)
		late := c.joined(relay)
		late.until(soon, "the relay's records", func(st Status) bool { return st.Applied == 100 })

		writer.start().write("a", 110)
		converge(writer, relay, late)
	})
}

func TestFollowerKnowsThatItIsCurrentWhileTheWriterIsDown(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.writer()
		a, b := c.joined(writer), c.joined(writer)
		writer.write("a", 10)
		converge(writer, a, b)
		writer.crash()
		a.stop()
		a.start()
		time.Sleep(20 * time.Second)
		require.False(t, a.Status().Current, "nobody has answered")
		st := a.connect(b).until(soon, "current", func(st Status) bool { return st.Current })
		require.Equal(t, StateNoFeeder, st.State)
		require.Contains(t, st.Reason, "no reachable node has a later record")
	})
}
