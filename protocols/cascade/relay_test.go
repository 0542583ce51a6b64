package cascade

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"
)

func TestRelayRules(t *testing.T) {
	r := NewRelay("self")
	expect := func(confirmed uint64, slots ...Slot) {
		t.Helper()
		var got []Slot
		for _, id := range r.Downstreams() {
			s, _ := r.Slot(id)
			got = append(got, s)
		}
		require.Equal(t, slots, got)
		require.Equal(t, len(slots), r.DownstreamCount())
		require.Equal(t, confirmed, r.UpstreamConfirmed())
		require.Equal(t, Bookmark{3, confirmed}, r.UpstreamBookmark(3))
	}
	require.Equal(t, peer.ID("self"), r.ID())
	r.RecordApplied(500)
	r.RecordApplied(300)
	require.EqualValues(t, 500, r.Applied())
	expect(500)
	require.EqualValues(t, 120, r.Register("x", 120))
	expect(120, Slot{"x", 120, 120})
	r.NoteForwarded("x", 400)
	r.RecordAck("x", 250)
	r.RecordAck("x", 200)
	expect(250, Slot{"x", 250, 400})
	require.EqualValues(t, 250, r.Register("x", 100))
	expect(250, Slot{"x", 250, 400})
	require.EqualValues(t, 450, r.Register("x", 450))
	expect(450, Slot{"x", 450, 450})
	require.Zero(t, r.Register("y", 0))
	r.RecordAck("z", 5)
	r.NoteForwarded("z", 5)
	expect(0, Slot{"x", 450, 450}, Slot{"y", 0, 0})
	require.True(t, r.Unregister("y"))
	require.False(t, r.Unregister("y"))
	expect(450, Slot{"x", 450, 450})

	clone := r.Clone()
	clone.RecordAck("x", 600)
	expect(450, Slot{"x", 450, 450})
	frontier, ok := clone.VisibleFrontier("x")
	require.True(t, ok)
	require.EqualValues(t, 500, frontier, "capped by Applied")
	require.True(t, clone.CanServe("x", Bookmark{1, 500}))
	require.False(t, clone.CanServe("x", Bookmark{1, 501}))
	require.False(t, clone.CanServe("y", Bookmark{}))
}

func TestRelayForwardsOnlyWhatItApplied(t *testing.T) {
	r := NewRelay("self")
	r.RecordApplied(4)
	records := []Record{{LSN: 1}, {LSN: 2}, {LSN: 4}, {LSN: 5}}
	require.Equal(t, records[1:3], r.RecordsToForward(1, records))
	require.Empty(t, r.RecordsToForward(4, records))
	require.Empty(t, r.RecordsToForward(9, records))
	require.Empty(t, r.RecordsToForward(0, nil))
}

func TestRelayFrontiersOnlyGrow(t *testing.T) {
	for seed := range uint64(50) {
		rng, r := rand.New(rand.NewPCG(seed, 0)), NewRelay("self")
		for range 200 {
			before, id, lsn := r.Clone(), peer.ID(rune('a'+rng.IntN(4))), rng.Uint64N(1000)
			[]func(){
				func() { r.RecordApplied(lsn) }, func() { r.Register(id, lsn) }, func() { r.Unregister(id) },
				func() { r.RecordAck(id, lsn) }, func() { r.NoteForwarded(id, lsn) },
			}[rng.IntN(5)]()

			bounds := []uint64{r.Applied()}
			for s := range maps.Values(r.slots) {
				old, _ := before.Slot(s.ID)
				require.True(t, old.Confirmed <= s.Confirmed && old.Sent <= s.Sent && s.Confirmed <= s.Sent, "seed %d", seed)
				bounds = append(bounds, s.Confirmed)
			}
			require.LessOrEqual(t, before.Applied(), r.Applied(), "seed %d", seed)
			require.Equal(t, slices.Min(bounds), r.UpstreamConfirmed(), "seed %d", seed)
		}
	}
}
