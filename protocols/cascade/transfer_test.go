package cascade

import (
	"crypto/sha256"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/protocols/cascade/internal/pb"
	"github.com/foggara/foggara/protocols/cascade/internal/snapshot"
	"github.com/foggara/foggara/protocols/flow"
)

// serveBlocks replaces a node's uploads with one that sends the same block for every request, or none.
func (n *node) serveBlocks(block []byte) {
	n.host.SetStreamHandler(snapshotProtocol, func(s network.Stream) {
		defer s.Close()
		if frame.Read(s, &pb.SnapshotHello{}, maxHello) != nil || frame.Write(s, &pb.Reply{Answer: pb.Answer_ANSWER_OK}) != nil {
			return
		}
		asked := make(chan struct{}, 1)
		w, err := flow.NewWriter(s, flow.WriterConfig{Scope: testLog, OnNote: func([]byte) error { wait.Signal(asked); return nil }})
		if err != nil {
			return
		}
		defer w.Close()
		for w.Err() == nil {
			select {
			case <-asked:
				if block != nil {
					_ = w.TrySend(block)
				}
			case <-w.Done():
			}
		}
	})
}

func TestPeersThatLieOrStallAreDropped(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		state := appState("s", 3<<20)
		nodes := c.holders(3, state)
		nodes[1].serveBlocks(make([]byte, sha256.Size))
		nodes[2].serveBlocks(nil)
		c.net.SetBandwidth(nodes[0].ip, 2_000_000)
		n := c.joined(nodes[0])
		began := time.Now()
		n.gets(10, state)
		require.Less(t, time.Since(began), 17*time.Second, "the honest peer alone needs 13 s")
		require.EqualValues(t, 2, n.Status().Snapshots.DroppedPeers)
	})
}

func TestHolderEndsAStreamOnABadRequest(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.holders(1, appState("s", 100))[0]
		cheat := c.add().connect(writer)
		for name, want := range map[string]*pb.Want{
			"no such block": {Asked: 1, Blocks: []uint64{3}},
			"a skip":        {Asked: 5, Blocks: []uint64{0}},
			"too many":      {Asked: 1, Blocks: make([]uint64, snapshot.Window+1)},
		} {
			s, err := cheat.host.NewStream(t.Context(), writer.id, snapshotProtocol)
			require.NoError(t, err)
			require.NoError(t, frame.Write(s, &pb.SnapshotHello{Log: writer.genesis[:], Root: writer.snapshots.held()[0].Root[:]}))
			require.NoError(t, frame.Read(s, &pb.Reply{}, maxHello))
			r, err := flow.NewReader(s, flow.ReaderConfig{Scope: testLog, MaxItem: snapshot.ChunkSize})
			require.NoError(t, err)
			r.Note(encodeNote(want))
			_, err = r.Next(t.Context())
			require.Error(t, err, name)
			require.NoError(t, r.Close())
		}
		require.Zero(t, writer.Status().Snapshots.SentBytes)
	})
}
