package heads

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
)

func newCore(cfg Config, peers ...peer.ID) *Broadcaster {
	cfg.Rand = rand.NewPCG(1, 2)
	b := NewBroadcaster("self", cfg)
	for _, p := range peers {
		b.AddPeer(p)
	}
	return b
}

func by(origin peer.ID, timestamp uint64, heads ...string) Announcement {
	return Announcement{Origin: origin, Timestamp: timestamp, Heads: headList(heads...)}
}

func targets(events []Event) []peer.ID {
	var peers []peer.ID
	for _, e := range events {
		if e.Kind == Send {
			peers = append(peers, e.Peer)
		}
	}
	return peers
}

func requireHeads(t *testing.T, b *Broadcaster, origin peer.ID, want ...string) {
	t.Helper()
	got, ok := b.PeerHeads(origin)
	require.True(t, ok)
	require.Equal(t, headList(want...), got)
}

func requireDrop(t *testing.T, b *Broadcaster, a Announcement, reason DropReason) {
	t.Helper()
	b.DrainEvents()
	before := b.Stats().Drops[reason]
	require.False(t, b.Receive("f", a))
	require.Equal(t, []Event{{Kind: Dropped, Peer: "f", Announcement: a, Reason: reason}}, b.DrainEvents())
	require.Equal(t, before+1, b.Stats().Drops[reason])
}

func TestEventKindsPrintTheirNames(t *testing.T) {
	require.Equal(t, "kind(0) send received dropped kind(4)", fmt.Sprint(EventKind(0), Send, Received, Dropped, EventKind(4)))
}

func TestPeersAreSortedAndDistinct(t *testing.T) {
	b := newCore(Config{}, "c", "a", "self", "b", "a")
	b.RemovePeer("b")
	b.RemovePeer("x")
	require.Equal(t, []peer.ID{"a", "c"}, b.Peers())
}

func TestBroadcastAdvancesTheTimestampAndSendsToFanoutPeers(t *testing.T) {
	b := newCore(Config{Timestamp: 41}, "a", "b", "c", "d", "e")
	a, err := b.Broadcast(headList("y", "x", "y"))
	require.NoError(t, err)
	require.Equal(t, by("self", 42, "x", "y"), a)
	require.Equal(t, Stats{Peers: 5, Origins: 1, Bytes: len(encode(t, a)), SeenIDs: 1, PendingEvents: 3, Timestamp: 42, Drops: map[DropReason]uint64{}}, b.Stats())
	for b.HasPendingEvents() {
		e, _ := b.PollEvent()
		require.Equal(t, Send, e.Kind)
		require.Equal(t, 6, e.Announcement.TTL)
		require.Equal(t, a.ID(), e.Announcement.ID())
	}
	_, ok := b.PollEvent()
	require.False(t, ok)
	requireDrop(t, b, a, DropDuplicate)
}

func TestFailedBroadcastChangesNothing(t *testing.T) {
	for name, tc := range map[string]struct {
		cfg   Config
		heads []string
	}{
		"too many":       {heads: numbered(MaxHeads+1, 2)},
		"too long":       {heads: numbered(1, MaxHeadSize+1)},
		"last timestamp": {cfg: Config{Timestamp: math.MaxUint64}},
		"signer fails":   {cfg: Config{Sign: func(*Announcement) error { return errors.New("no") }}},
	} {
		b := newCore(tc.cfg, "a")
		before := b.Stats()
		_, err := b.Broadcast(headList(tc.heads...))
		require.Error(t, err, name)
		require.Equal(t, before, b.Stats(), name)
	}
}

func TestTargetsAreUniform(t *testing.T) {
	b := newCore(Config{}, "a", "b", "c", "d", "e", "f")
	counts := map[peer.ID]int{}
	for range 2000 {
		_, err := b.Broadcast(nil)
		require.NoError(t, err)
		chosen := targets(b.DrainEvents())
		slices.Sort(chosen)
		require.Len(t, slices.Compact(chosen), 3)
		for _, p := range chosen {
			counts[p]++
		}
	}
	for _, p := range b.Peers() {
		require.InDelta(t, 1000, counts[p], 100)
	}
}

func TestReceiveCreditsTheOriginAndLeavesOutThoseWhoHaveIt(t *testing.T) {
	b := newCore(Config{Fanout: 9}, "origin", "forwarder", "has", "x", "y")
	a := by("origin", 1, "h")
	b.NoteHas("has", a.ID())
	sent := a
	sent.TTL = 2
	require.True(t, b.Receive("forwarder", sent))
	events := b.DrainEvents()
	require.Equal(t, Event{Kind: Received, Peer: "forwarder", Announcement: a}, events[0])
	require.ElementsMatch(t, []peer.ID{"x", "y"}, targets(events))
	require.Equal(t, []peer.ID{"origin"}, b.Holders([]byte("h")))
	_, ok := b.PeerHeads("forwarder")
	require.False(t, ok)

	sent.Heads[0][0] = '!'
	require.True(t, b.Receive("x", by("other", 1, "g", "h")))
	require.Equal(t, []peer.ID{"origin", "other"}, b.Holders([]byte("h")), "the core keeps its own copy")
	require.True(t, b.Receive("x", by("origin", 2)))
	require.Equal(t, []peer.ID{"other"}, b.Holders([]byte("h")))
}

func TestTTLIsClampedAndCountsDown(t *testing.T) {
	for in, out := range map[int][]int{-1: nil, 0: nil, 1: {0}, 6: {5}, 1000: {5}} {
		b := newCore(Config{}, "x")
		a := by("o", 1)
		a.TTL = in
		b.Receive("f", a)
		var got []int
		for _, e := range b.DrainEvents()[1:] {
			got = append(got, e.Announcement.TTL)
		}
		require.Equal(t, out, got, in)
	}
}

func TestEvictedIDsDoNotReviveOldNews(t *testing.T) {
	b := newCore(Config{SeenIDs: 2})
	b.Receive("f", by("o", 1, "a"))
	b.Receive("f", by("o", 2, "b"))
	requireDrop(t, b, by("o", 1, "a"), DropDuplicate) // and this does not make it younger
	b.Receive("f", by("o", 3, "c"))
	requireDrop(t, b, by("o", 1, "a"), DropStale)
	requireDrop(t, b, by("o", 2, "b"), DropDuplicate)
	requireHeads(t, b, "o", "c")
	require.Equal(t, 2, b.Stats().SeenIDs)
}

func TestTheHigherIDWinsATie(t *testing.T) {
	low, high := by("o", 1, "a"), by("o", 1, "b")
	if l, h := low.ID(), high.ID(); string(l[:]) > string(h[:]) {
		low, high = high, low
	}
	b := newCore(Config{})
	require.True(t, b.Receive("f", low))
	require.True(t, b.Receive("f", high))
	b = newCore(Config{})
	require.True(t, b.Receive("f", high))
	requireDrop(t, b, low, DropStale)
}

func TestReceiveDropsWhatBreaksTheRules(t *testing.T) {
	b := newCore(Config{})
	requireDrop(t, b, by("o", 1, numbered(MaxHeads+1, 2)...), DropTooLarge)
	requireDrop(t, b, Announcement{Origin: "o", Signature: make([]byte, maxEncodedSize)}, DropTooLarge)
	requireDrop(t, b, by("o", 1, "b", "a"), DropMalformed)
	requireDrop(t, b, Announcement{Origin: "o", Topic: "other"}, DropMalformed)
	require.Zero(t, b.Stats().SeenIDs)
}

func TestOriginJumpsPastItsOwnLaterAnnouncement(t *testing.T) {
	b := newCore(Config{}, "a")
	_, err := b.Broadcast(headList("new"))
	require.NoError(t, err)
	b.DrainEvents()
	require.False(t, b.Receive("a", by("self", 90, "old")))
	again := by("self", 91, "new")
	again.TTL = 6
	require.Equal(t, Event{Kind: Send, Peer: "a", Announcement: again}, b.DrainEvents()[0])
	requireHeads(t, b, "self", "new")
}

func TestOriginThatHasNotBroadcastKeepsItsOldHeads(t *testing.T) {
	b := newCore(Config{})
	require.True(t, b.Receive("a", by("self", 90, "old")))
	requireHeads(t, b, "self", "old")
	a, err := b.Broadcast(headList("new"))
	require.NoError(t, err)
	require.EqualValues(t, 91, a.Timestamp)
}

func TestQuietestUnprotectedOriginIsEvicted(t *testing.T) {
	protected := map[peer.ID]bool{"validator": true}
	b := newCore(Config{MaxOrigins: 4, Protected: func(p peer.ID) bool { return protected[p] }})
	_, err := b.Broadcast(nil)
	require.NoError(t, err)
	for i, origin := range []peer.ID{"validator", "a", "b", "a", "c"} {
		require.True(t, b.Receive("f", by(origin, uint64(i))))
	}
	require.Equal(t, []peer.ID{"a", "c", "self", "validator"}, b.held.origins())
	require.EqualValues(t, 1, b.Stats().Drops[DropEvicted])

	requireDrop(t, b, by("b", 2), DropDuplicate)
	offer := []version{{"b", 9, ID{}}, {"a", 9, ID{}}, {"c", 1, ID{}}}
	require.Equal(t, []peer.ID{"a"}, b.wanted(offer), "a full table asks for no stranger")

	protected["a"], protected["b"], protected["c"] = true, true, true
	require.Equal(t, []peer.ID{"b", "a"}, b.wanted(offer))
	require.True(t, b.Receive("f", by("b", 2)), "a new validator's seen announcement comes back")
	require.False(t, b.Receive("f", by("d", 1)))
	require.Equal(t, []peer.ID{"a", "b", "c", "self", "validator"}, b.held.origins())
}

func TestBytesAndEventsAreBounded(t *testing.T) {
	b := newCore(Config{MaxBytes: 100 << 10, MaxEvents: 2})
	for i := range 10 {
		b.Receive("f", by(peer.ID(fmt.Sprint(i)), 1, numbered(MaxHeads, MaxHeadSize)...))
	}
	require.Equal(t, []peer.ID{"7", "8", "9"}, b.held.origins())
	require.EqualValues(t, 8, b.Stats().Drops[DropOverflow])
	events := b.DrainEvents()
	require.Len(t, events, 2)
	require.EqualValues(t, "8", events[0].Announcement.Origin)
	require.EqualValues(t, "9", events[1].Announcement.Origin)
}

// Whatever the order, repeats and bounds: a protected origin only moves
// forward and ends on its greatest announcement, and the bounds hold.
func TestPropertyOrderOfArrivalDoesNotMatter(t *testing.T) {
	for seed := range uint64(hosttest.Scaled(100, 10)) {
		rng := rand.New(rand.NewPCG(seed, 0))
		cfg := Config{SeenIDs: 1 + rng.IntN(40), MaxOrigins: 3 + rng.IntN(6), Protected: func(p peer.ID) bool { return p < "3" }}
		b := newCore(cfg, "x", "y")
		best := map[peer.ID]version{}
		for range 300 {
			a := by(peer.ID(fmt.Sprint(rng.IntN(10))), rng.Uint64N(12), fmt.Sprint(rng.IntN(2)))
			v := version{a.Origin, a.Timestamp, a.ID()}
			taken := b.Receive("x", a)
			if cfg.Protected(a.Origin) {
				old, ok := best[a.Origin]
				require.Equal(t, !ok || v.after(old), taken, "seed %d", seed)
				if taken {
					best[a.Origin] = v
				}
			}
			require.True(t, b.held.len() <= cfg.MaxOrigins && b.seen.Len() <= cfg.SeenIDs, "seed %d", seed)
		}
		rebuilt := newCore(Config{})
		for _, a := range b.Latest() {
			rebuilt.Receive("x", a)
		}
		require.Equal(t, rebuilt.held.digest, b.held.digest, "seed %d", seed)
		require.Equal(t, rebuilt.held.bytes, b.held.bytes, "seed %d", seed)
		for origin, v := range best {
			require.Equal(t, v, b.held.get(origin).version, "seed %d", seed)
		}
	}
}

// Pushing alone ends, tells nobody twice, and reaches most nodes.
func TestPropertyPushDiesDown(t *testing.T) {
	const size = 50
	for seed := range uint64(20) {
		rng := rand.New(rand.NewPCG(seed, 0))
		cores := map[peer.ID]*Broadcaster{}
		for i := range size {
			id := peer.ID(fmt.Sprint(i))
			cores[id] = NewBroadcaster(id, Config{SeenIDs: 1, Rand: rng})
			for j := range size {
				cores[id].AddPeer(peer.ID(fmt.Sprint(j)))
			}
		}
		_, err := cores["0"].Broadcast(headList("h"))
		require.NoError(t, err)
		heard, sends := map[peer.ID]int{}, 0
		for queue := []peer.ID{"0"}; len(queue) > 0; queue = queue[1:] {
			for _, e := range cores[queue[0]].DrainEvents() {
				switch e.Kind {
				case Send:
					sends++
					cores[e.Peer].Receive(queue[0], e.Announcement)
					queue = append(queue, e.Peer)
				case Received:
					heard[queue[0]]++
					require.Equal(t, 1, heard[queue[0]], "seed %d", seed)
				}
			}
		}
		require.LessOrEqual(t, sends, 3*size, "seed %d", seed)
		require.Greater(t, len(heard), size*3/4, "seed %d", seed)
	}
}
