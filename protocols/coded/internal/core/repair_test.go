package core

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/protocols/coded/internal/pb"
)

func TestAMessageSurvivesItsOriginAfterOneUpload(t *testing.T) {
	w := newWorld(t, 1, 8)
	origin := w.nodes[0]
	payload := w.send(origin, 28*64)
	for to, share := range w.takeShares(origin) {
		for _, piece := range share[:4] {
			w.carry(origin, to, piece)
		}
	}
	w.cut(origin, w.nodes[1:]...)
	w.cut(w.nodes[1], w.nodes[3:]...)
	w.run(2 * time.Second)
	w.expect(1, payload, w.nodes[1:]...)
}

func TestANodeThatWasAwayGetsTheLast30Seconds(t *testing.T) {
	w := newWorld(t, 1, 5)
	away := w.nodes[4]
	w.cut(away, w.nodes...)
	old := w.send(w.nodes[0], 5000)
	w.run(time.Second)
	w.skip(3 * time.Second)
	recent := w.send(w.nodes[0], 5000)
	w.run(time.Second)
	w.skip(27 * time.Second)
	w.connect(away, w.nodes[2])
	w.run(time.Second)
	w.expect(1, recent, away)
	w.expect(0, old, away)
}

func TestLiarsWhoSayDoneCostFewRoundsAndATrickleIsNoExcuse(t *testing.T) {
	w := newWorld(t, 1, 33)
	away, liars := w.nodes[1], w.nodes[3:]
	w.cut(away, w.nodes...)
	payload := w.send(w.nodes[0], 20_000)
	w.run(time.Second)
	w.skip(idleTime)
	var last time.Time
	for _, liar := range liars {
		liar.lie = func(to *node, sent proto.Message) bool {
			if withholdPieces(to, sent) {
				return true
			}
			if w.now.Sub(last) < basePatience && sent.(*pb.Piece).Header == nil {
				return false
			}
			last = w.now
			return true
		}
		w.connect(away, liar)
	}
	w.connect(away, w.nodes[2])
	w.run(4 * time.Second)
	w.expect(1, payload, away)
}

func TestAPeerCannotHaveAPayloadCopiedWithoutEnd(t *testing.T) {
	w := newWorld(t, 1, 4)
	holder, greedy := w.nodes[1], w.nodes[2]
	w.send(w.nodes[0], 5000)
	w.run(time.Second)
	m := holder.store.byKey[w.nodes[0].key].messages[0]
	for range 20 {
		require.NoError(t, w.hand(greedy, holder, &pb.Note{Kind: &pb.Note_Want{Want: &pb.Want{Id: m.id[:], Pieces: []byte{0xff, 0xff}}}}))
		w.run(20 * step)
	}
	require.EqualValues(t, maxCopies*m.Pieces, holder.counts.CopiesSent)
}
