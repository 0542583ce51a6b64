package core

import (
	"crypto/sha256"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	libp2p "github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/codeword"
	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/coded/internal/pb"
	"github.com/foggara/foggara/protocols/flow"
)

const step = 10 * time.Millisecond

// world runs Cores over ordered links, each of which moves a random number of
// pieces in a step.
type world struct {
	t     testing.TB
	rand  *rand.Rand
	now   time.Time
	nodes []*node
}

type node struct {
	*Core
	key peerstore.Key
	id  libp2p.ID
	out map[*node]*Queue
	got map[string]int // how often each payload was delivered
	// lie may change what the node sends, and returns false to withhold it.
	lie      func(to *node, sent proto.Message) bool
	uploaded int
}

func newWorld(t testing.TB, seed uint64, n int, configure ...func(*Config)) *world {
	w := &world{t: t, rand: rand.New(rand.NewPCG(seed, 1)), now: time.Unix(1e9, 0)}
	for i := range n {
		cfg := Config{
			Network: "test", NodeKey: hosttest.NodeKey(t), Run: seed<<16 + uint64(i), Wake: func() {},
			MaxPayload: 1 << 20, OriginBytes: 4 << 20, TotalBytes: 8 << 20, Budget: flow.NewBudget(0),
		}
		for _, change := range configure {
			change(&cfg)
		}
		key, err := peerstore.NewKey("test", []byte{byte(i)})
		require.NoError(t, err)
		id, err := libp2p.IDFromPrivateKey(cfg.NodeKey)
		require.NoError(t, err)
		w.nodes = append(w.nodes, &node{Core: New(cfg), key: key, id: id, out: map[*node]*Queue{}, got: map[string]int{}})
	}
	for i, a := range w.nodes {
		a.believe(w.nodes)
		for _, b := range w.nodes[:i] {
			w.connect(a, b)
		}
	}
	return w
}

// believe gives the node its validator set.
func (n *node) believe(set []*node) {
	n.SetValidators(Set{
		Self: n.key, Others: len(set) - 1,
		Speaker: func(id libp2p.ID) (peerstore.Key, bool) {
			if i := slices.IndexFunc(set, func(m *node) bool { return m.id == id }); i >= 0 {
				return set[i].key, true
			}
			return peerstore.Key{}, false
		},
		Has: func(key peerstore.Key) bool {
			return slices.ContainsFunc(set, func(m *node) bool { return m.key == key })
		},
	})
}

func (w *world) open(from, to *node) {
	from.out[to] = from.Connect(w.now, to.key, func() {}, func() {})
}

func (w *world) connect(a, b *node) {
	w.open(a, b)
	w.open(b, a)
}

func (w *world) cut(a *node, others ...*node) {
	for _, b := range others {
		a.Disconnect(a.out[b])
		b.Disconnect(b.out[a])
		delete(a.out, b)
		delete(b.out, a)
	}
}

func (w *world) payload(size int) []byte {
	payload := make([]byte, size)
	for i := range payload {
		payload[i] = byte(w.rand.Uint32())
	}
	return payload
}

func (w *world) targets(from *node) (keys []peerstore.Key) {
	for _, to := range w.nodes {
		if from.out[to] != nil {
			keys = append(keys, to.key)
		}
	}
	return keys
}

// encode gives each target a share of four data pieces, whatever Plan would do.
func (w *world) encode(size int, targets []peerstore.Key) *codeword.Codeword {
	word, err := codeword.Encode(codeword.Shape{Size: size, Relays: len(targets), Pieces: max(4*len(targets), 1)}, w.payload(size), Names(targets))
	require.NoError(w.t, err)
	return word
}

func (w *world) send(from *node, size int) string {
	word := w.encode(size, w.targets(from))
	require.NoError(w.t, from.Publish(w.now, word, w.targets(from)))
	return string(word.Payload.Bytes())
}

// takeShares returns the shares of the origin's last message, none held back, and sends nothing.
func (w *world) takeShares(origin *node) map[*node][]*pb.Piece {
	own := origin.store.byKey[origin.key].messages
	m, shares := own[len(own)-1], map[*node][]*pb.Piece{}
	m.body.front = nil
	for to, queue := range origin.out {
		for piece := origin.NextPiece(w.now, queue); piece != nil; piece = origin.NextPiece(w.now, queue) {
			shares[to] = append(shares[to], piece)
		}
	}
	return shares
}

func (w *world) sendCopies(from *node, size int) string {
	word := w.encode(size, nil)
	require.NoError(w.t, from.Publish(w.now, word, w.targets(from)))
	return string(word.Payload.Bytes())
}

func (w *world) run(d time.Duration) {
	for end := w.now.Add(d); w.now.Before(end); {
		w.now = w.now.Add(step)
		for _, i := range w.rand.Perm(len(w.nodes)) {
			from := w.nodes[i]
			for _, to := range w.nodes {
				if from.out[to] != nil {
					w.move(from, to)
				}
			}
			w.work(from)
		}
	}
}

// skip passes idle time in long steps.
func (w *world) skip(d time.Duration) {
	for range d / (100 * time.Millisecond) {
		w.now = w.now.Add(100*time.Millisecond - step)
		w.run(step)
	}
}

func (w *world) move(from, to *node) {
	for note := from.NextNote(from.out[to]); note != nil; note = from.NextNote(from.out[to]) {
		w.carry(from, to, note)
	}
	for range w.rand.IntN(3) {
		if piece := from.NextPiece(w.now, from.out[to]); piece != nil {
			from.uploaded += len(piece.Data)
			w.carry(from, to, piece)
		}
	}
}

func (w *world) carry(from, to *node, sent proto.Message) {
	if sent = proto.Clone(sent); from.lie != nil && !from.lie(to, sent) {
		return
	}
	if err := w.hand(from, to, sent); err != nil {
		require.NotNil(w.t, from.lie, "an honest node was blamed: %v", err)
	}
}

func (w *world) hand(from, to *node, sent proto.Message) error {
	if piece, ok := sent.(*pb.Piece); ok {
		return to.Piece(w.now, from.key, piece, sha256.Sum256(piece.Data))
	}
	return to.Note(w.now, from.key, sent.(*pb.Note))
}

// work is the driver's part, and checks the bounds.
func (w *world) work(n *node) {
	for job := n.NextJob(); job != nil; job = n.NextJob() {
		job.Run()
		if d, ok := n.Finish(w.now, job); ok {
			n.got[string(d.Payload.Bytes())]++
		}
	}
	n.Tick(w.now)

	held := 0
	for _, o := range n.store.origins {
		bytes := 0
		for _, m := range o.messages {
			if m.body != nil {
				bytes += m.body.cost
			}
		}
		if held += bytes; bytes != o.bytes || bytes > n.cfg.OriginBytes || len(o.messages) > maxOriginHeaders {
			w.t.Fatalf("an origin holds %d bytes in %d messages, and is charged %d", bytes, len(o.messages), o.bytes)
		}
	}
	if held > n.cfg.TotalBytes || held != n.cfg.Budget.Used(flow.Queues) || len(n.store.byID) > n.store.maxHeaders {
		w.t.Fatalf("a node holds %d bytes in %d messages", held, len(n.store.byID))
	}
}

// expect wants payload delivered so many times by each of nodes.
func (w *world) expect(times int, payload string, nodes ...*node) {
	w.t.Helper()
	for _, n := range nodes {
		require.Equal(w.t, times, n.got[payload], "%s: %+v", n.key, n.counts)
	}
}

func withholdPieces(_ *node, sent proto.Message) bool {
	_, isNote := sent.(*pb.Note)
	return isNote
}

// record keeps all that from sends to one node.
func record(from, only *node) *[]proto.Message {
	var all []proto.Message
	from.lie = func(to *node, sent proto.Message) bool {
		if to == only {
			all = append(all, sent)
		}
		return true
	}
	return &all
}
