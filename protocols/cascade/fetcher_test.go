package cascade

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/protocols/cascade/internal/snapshot"
)

// holders returns a writer with a snapshot, and followers that hold it too.
func (c *cluster) holders(count int, state []byte) []*node {
	writer := c.writer()
	writer.write("a", 10)
	writer.put(10, state)
	nodes := []*node{writer}
	for len(nodes) < count {
		n := c.pinned(writer)
		n.gets(10, state)
		nodes = append(nodes, n)
	}
	return nodes
}

func TestThreePeersAreFasterThanOne(t *testing.T) {
	if testing.Short() {
		t.Skip("moves 12 MiB four times over simulated links")
	}
	simulate(t, func(t *testing.T, c *cluster) {
		state := appState("s", 12<<20)
		nodes := c.holders(3, state)
		fetch := func() time.Duration {
			n := c.joined(nodes[0])
			converge(nodes[0], n)
			began := time.Now()
			n.gets(10, state)
			defer n.stop()
			return time.Since(began)
		}
		for _, n := range nodes {
			c.net.SetBandwidth(n.ip, 10_000_000)
		}
		three := fetch()
		nodes[1].stop()
		nodes[2].stop()
		one := fetch()
		t.Logf("from one peer %v, from three %v: %.2f times as fast", one, three, one.Seconds()/three.Seconds())
		require.Greater(t, one.Seconds(), 2.4*three.Seconds())
	})
}

func TestFetchResumesAfterACrash(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		state := appState("s", 4<<20)
		writer := c.holders(1, state)[0]
		c.net.SetBandwidth(writer.ip, 8_000_000)
		n := c.pinned(writer)
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		_, err := n.OpenSnapshot(ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		received := n.Status().Snapshots.ReceivedBytes
		require.Greater(t, received, uint64(1<<20))

		n.crashKeeping(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(1, 2))})
		st := n.start().until(soon, "it goes on by itself", func(st Status) bool { return st.Snapshots.Held == 1 })
		require.Less(t, received+st.Snapshots.ReceivedBytes, uint64(len(state)+snapshot.ChunkSize))
		n.gets(10, state)
	})
}

func TestFetchWaitsForAHolderToReturn(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.holders(1, []byte("s"))[0]
		n := c.pinned(writer)
		converge(writer, n)
		writer.stop()
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		_, err := n.OpenSnapshot(ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, err, "no node in reach holds it")
		writer.start()
		n.gets(10, []byte("s"))
	})
}

func TestASnapshotDeletedDuringAFetchIsNotCalledDamaged(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		nodes := c.holders(2, appState("old", 1000))
		writer, n := nodes[0], nodes[1]
		writer.write("a", 20)
		writer.put(20, appState("new", 1000))
		require.Len(t, n.Snapshots(t.Context()), 2)
		writer.stop()

		// While the node looks for a holder of the newer one, a resync drops the records under its own.
		time.AfterFunc(4*time.Second, func() { n.snapshots.tidy(5) })
		_, err := n.OpenSnapshot(t.Context())
		require.ErrorIs(t, err, ErrNotFound)
	})
}
