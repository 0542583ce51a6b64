package core

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/coded/internal/pb"
)

// randomLiar withholds, garbles or misplaces pieces, and asks for everything.
func randomLiar(w *world, liar *node) func(*node, proto.Message) bool {
	return func(to *node, sent proto.Message) bool {
		piece, ok := sent.(*pb.Piece)
		if !ok {
			return true
		}
		if piece.Header != nil {
			_ = w.hand(liar, to, &pb.Note{Kind: &pb.Note_Done{Done: piece.Header}})
		}
		switch w.rand.IntN(6) {
		case 0:
			return false
		case 1:
			piece.Data[w.rand.IntN(len(piece.Data))]++
		case 2:
			piece.Share, piece.Copy = piece.Copy, piece.Share
		case 3:
			if piece.Header != nil {
				piece.Header.Sequence++
			}
		}
		return true
	}
}

// Liars, broken links and differing sets at random: what one honest validator has
// reaches every honest one once, nothing else does, and all memory comes back.
func TestEveryHonestValidatorDeliversOnceWhateverTheOthersDo(t *testing.T) {
	seeds := uint64(90)
	if testing.Short() {
		seeds = 18
	}
	for seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := newWorld(t, seed, 4+int(seed%9))
			liars := w.rand.IntN(len(w.nodes) - 2)
			honest := w.nodes[liars:]
			for _, liar := range w.nodes[:liars] {
				if liar.lie = randomLiar(w, liar); w.rand.IntN(3) == 0 {
					liar.lie = withholdPieces
				}
				if n := honest[w.rand.IntN(len(honest))]; w.rand.IntN(2) == 0 {
					w.cut(n, liar)
					n.believe(slices.DeleteFunc(slices.Clone(w.nodes), func(m *node) bool { return m == liar }))
				}
			}
			sent := map[string]*node{}
			for range 12 {
				a, b := honest[w.rand.IntN(len(honest))], honest[w.rand.IntN(len(honest))]
				switch size := 16 + w.rand.IntN(8000); w.rand.IntN(5) {
				case 0:
					sent[w.sendCopies(a, size)] = a
				case 1, 2:
					sent[w.send(a, size)] = a
				default:
					if a != b {
						w.cut(a, b)
					}
				}
				w.run(time.Duration(w.rand.IntN(8)) * step)
			}
			// A chain of links is all that is left to rely on.
			for i := range honest[1:] {
				w.connect(honest[i], honest[i+1])
			}
			w.run(time.Second)
			w.skip(20 * time.Second)
			for _, n := range honest {
				want := map[string]int{}
				for payload, origin := range sent {
					if origin != n {
						want[payload] = 1
					}
				}
				require.True(t, fmt.Sprint(want) == fmt.Sprint(n.got), "%s has %d of %d: %+v", n.key, len(n.got), len(want), n.counts)
			}

			for _, liar := range w.nodes[:liars] {
				w.cut(liar, w.nodes...)
			}
			w.skip(Retention + time.Second)
			for _, n := range honest {
				require.Zero(t, n.Tick(w.now))
				require.Zero(t, n.store.bytes)
				for _, p := range n.peers {
					require.Empty(t, p.incoming)
				}
			}
		})
	}
}

func TestSharesAloneSurviveHalfOfTheRelays(t *testing.T) {
	w := newWorld(t, 1, 11)
	for _, n := range w.nodes[6:] {
		n.lie = withholdPieces
	}
	payload := w.send(w.nodes[0], 40*64*10)
	for to, share := range w.takeShares(w.nodes[0]) {
		for _, piece := range share {
			w.carry(w.nodes[0], to, piece)
		}
	}
	w.run(time.Second)
	w.expect(1, payload, w.nodes[1:]...)
	for _, n := range w.nodes {
		require.Zero(t, n.counts.Repaired)
		require.LessOrEqual(t, n.uploaded, 2*len(payload))
	}
}

func TestAnUnexpectedOriginCostsNothingUntilItIsExpected(t *testing.T) {
	w := newWorld(t, 1, 5)
	late := w.nodes[4]
	late.Expect([]peerstore.Key{w.nodes[1].key})
	payload := w.send(w.nodes[0], 5000)
	w.run(2 * time.Second)
	w.expect(0, payload, late)
	require.Zero(t, late.store.bytes+late.uploaded)
	require.EqualValues(t, 1, late.counts.Unexpected)

	late.Expect([]peerstore.Key{w.nodes[0].key})
	w.run(basePatience)
	w.expect(1, payload, w.nodes[1:]...)
}

func TestAnOriginWithFewLivePeersSendsCopies(t *testing.T) {
	w := newWorld(t, 1, 11)
	for live, relays := range map[int]int{4: 0, 5: 5} {
		shape, err := w.nodes[0].Plan(w.now, 1<<20, live)
		require.NoError(t, err)
		require.Equal(t, relays, shape.Relays)
	}
}
