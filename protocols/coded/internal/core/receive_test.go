package core

import (
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/protocols/coded/internal/pb"
)

func TestAPieceIsCheckedBeforeItIsStoredOrForwarded(t *testing.T) {
	for name, change := range map[string]func(*pb.Piece){
		"data":      func(p *pb.Piece) { p.Data[0]++ },
		"length":    func(p *pb.Piece) { p.Data = p.Data[1:] },
		"next":      func(p *pb.Piece) { p.Next[0]++ },
		"no next":   func(p *pb.Piece) { p.Next = nil },
		"index":     func(p *pb.Piece) { p.Share.Index++ },
		"no share":  func(p *pb.Piece) { p.Share = nil },
		"as a copy": func(p *pb.Piece) { p.Copy = p.Share },
		"size":      func(p *pb.Piece) { p.Header.Size-- },
		"shape":     func(p *pb.Piece) { p.Header.Pieces = 0 },
		"signature": func(p *pb.Piece) { p.Header.Signature[0]++ },
	} {
		w := newWorld(t, 1, 4)
		origin, relay := w.nodes[0], w.nodes[1]
		w.send(origin, 5000)
		piece := proto.CloneOf(origin.NextPiece(w.now, origin.out[relay]))
		change(piece)
		require.ErrorIs(t, w.hand(origin, relay, piece), ErrInvalid, name)
		require.Zero(t, relay.store.bytes, name)
		require.Nil(t, relay.NextPiece(w.now, relay.out[w.nodes[2]]), name)
	}
}

func TestAShareIsTakenFromItsRelayOnly(t *testing.T) {
	w := newWorld(t, 1, 4)
	origin := w.nodes[0]
	w.send(origin, 5000)
	piece := origin.NextPiece(w.now, origin.out[w.nodes[1]])
	require.ErrorIs(t, w.hand(origin, w.nodes[2], piece), ErrInvalid)
	require.ErrorIs(t, w.hand(w.nodes[3], w.nodes[2], piece), ErrInvalid)
	require.NoError(t, w.hand(w.nodes[1], w.nodes[2], piece))
}

func TestNobodyCanSpeakForAnotherOrigin(t *testing.T) {
	w := newWorld(t, 1, 4)
	forger, victim := w.nodes[0], w.nodes[1]
	forger.set.Self = victim.key
	claimed := w.sendCopies(forger, 100)
	w.run(time.Second)
	w.expect(0, claimed, w.nodes...)
	require.NotZero(t, w.nodes[2].counts.UnknownOrigin)

	forger.lie = func(_ *node, sent proto.Message) bool {
		sent.(*pb.Piece).Header.NodeKey, _ = crypto.MarshalPublicKey(victim.cfg.NodeKey.GetPublic())
		return true
	}
	claimed = w.sendCopies(forger, 100)
	w.run(time.Second)
	w.expect(0, claimed, w.nodes...)
	require.NotZero(t, w.nodes[2].counts.Invalid)
}

func TestAHeaderOfAnotherNetworkIsRefused(t *testing.T) {
	w := newWorld(t, 1, 2)
	origin := w.nodes[0]
	origin.cfg.Network = "other"
	w.sendCopies(origin, 100)
	require.ErrorIs(t, w.hand(origin, w.nodes[1], origin.NextPiece(w.now, origin.out[w.nodes[1]])), ErrInvalid)
}

func TestTooFewRelaysAreNotMadeToForward(t *testing.T) {
	w := newWorld(t, 1, 10)
	origin := w.nodes[0]
	few := w.targets(origin)[:4]
	require.NoError(t, origin.Publish(w.now, w.encode(5000, few), few))
	w.run(time.Second)
	for _, n := range w.nodes[1:] {
		require.EqualValues(t, 1, n.counts.TooFewRelays)
		require.Zero(t, n.counts.PiecesSent)
	}
}

func TestARelayForwardsOneShareHoweverManyItIsNamedFor(t *testing.T) {
	w := newWorld(t, 1, 6)
	origin, relay := w.nodes[0], w.nodes[1]
	word := w.encode(5000, slices.Repeat(w.targets(origin)[:1], 5))
	require.NoError(t, origin.Publish(w.now, word, slices.Repeat(w.targets(origin)[:1], 5)))
	for i := range word.Shares {
		origin.store.origins[0].messages[0].body.targets[relay.key] = &word.Shares[i]
		w.open(origin, relay)
		for _, piece := range w.takeShares(origin)[relay] {
			require.NoError(t, w.hand(origin, relay, piece))
		}
	}
	for relay.NextPiece(w.now, relay.out[w.nodes[2]]) != nil {
	}
	require.EqualValues(t, word.ShareLength(), relay.counts.PiecesSent)
}

func TestAShareThatComesAgainAfterAnEvictionIsForwardedFromItsStart(t *testing.T) {
	w := newWorld(t, 1, 4)
	origin, relay, other := w.nodes[0], w.nodes[1], w.nodes[2]
	w.send(origin, 5000)
	share := w.takeShares(origin)[relay]
	for _, piece := range share[:3] {
		w.carry(origin, relay, piece)
		w.carry(relay, other, relay.NextPiece(w.now, relay.out[other]))
	}
	m := relay.store.byKey[origin.key].messages[0]
	relay.store.release(m)
	require.True(t, relay.embody(w.now, m))
	w.carry(origin, relay, share[0])
	require.Equal(t, share[0].Data, relay.NextPiece(w.now, relay.out[other]).Data)
}

func TestAPayloadAboveTheLimitIsRefusedAndReported(t *testing.T) {
	w := newWorld(t, 1, 4)
	small := w.nodes[3]
	small.cfg.MaxPayload = 4999
	payload := w.send(w.nodes[0], 5000)
	w.run(time.Second)
	w.expect(1, payload, w.nodes[1:3]...)
	w.expect(0, payload, small)
	require.Equal(t, 5000, small.LastTooLarge().Size)
}

func FuzzWhatAPeerSends(f *testing.F) {
	w := newWorld(f, 1, 4)
	sent := record(w.nodes[1], w.nodes[2])
	payload := w.send(w.nodes[0], 500)
	w.run(time.Second)
	for _, m := range *sent {
		data, _ := proto.Marshal(m)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		w.t = t
		n := &node{Core: New(w.nodes[2].cfg), key: w.nodes[2].key, out: map[*node]*Queue{}, got: map[string]int{}}
		n.cfg.Budget, n.store.budget = nil, nil
		n.believe(w.nodes)
		w.open(n, w.nodes[1])
		_ = w.hand(w.nodes[1], n, (*sent)[0])
		for _, m := range []proto.Message{&pb.Piece{}, &pb.Note{}} {
			if proto.Unmarshal(data, m) == nil {
				_ = w.hand(w.nodes[1], n, m)
			}
		}
		n.Tick(w.now.Add(time.Second))
		n.NextNote(n.out[w.nodes[1]])
		require.Nil(t, n.NextJob(), "two pieces cannot make a payload of %d bytes", len(payload))
	})
}
