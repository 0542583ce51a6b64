package cascade

import (
	"bytes"
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/protocols/cascade/internal/chain"
	"github.com/foggara/foggara/protocols/cascade/internal/pb"
	"github.com/foggara/foggara/protocols/flow"
)

// lie is how a relay that holds the true log misbehaves.
type lie struct {
	// reply may change each answer, which starts as an acceptance.
	reply func(liar *node, m *pb.Reply)
	// items returns what to send in place of the true batches.
	items func(liar *node, batches []chain.Batch) [][]byte
}

// lie replaces a relay's feeding, and returns a count of the requests it gets.
func (n *node) lie(l lie) *atomic.Int32 {
	var requests atomic.Int32
	n.host.SetStreamHandler(logProtocol, func(s network.Stream) {
		defer s.Close()
		req := request{Hello: &pb.Hello{}, from: s.Conn().RemotePeer()}
		if frame.Read(s, req.Hello, maxHello) != nil {
			return
		}
		requests.Add(1)
		v := n.view()
		m := n.feeder.reply(v, req, pb.Answer_ANSWER_OK)
		if m.Referrals = nil; l.reply != nil {
			l.reply(n, m)
		}
		if frame.Write(s, m) != nil || req.Op != pb.Op_OP_FOLLOW || m.Answer != pb.Answer_ANSWER_OK {
			return
		}
		tip, _ := parseBatchSeal(req.Tip)
		w, err := flow.NewWriter(s, flow.WriterConfig{Scope: testLog, Verified: v.prefix(tip)})
		if err != nil {
			return
		}
		defer w.Close()
		if batches, _ := n.store.Read(lastOf(tip), readAhead); len(batches) > 0 && l.items != nil {
			for _, item := range l.items(n, batches) {
				_ = w.Send(context.Background(), flow.Item{Prefix: v.prefix(tip), Data: item})
			}
		}
		for w.Err() == nil {
			w.Note(encodeNote(m.Report))
			time.Sleep(tick)
		}
	})
	return &requests
}

// forge seals records of its own in place of a batch.
func forge(liar *node, as peer.ID, b chain.Batch) chain.Batch {
	var records chain.Builder
	for range b.Records(0) {
		records.Add([]byte("forged"), nil)
	}
	forged, err := records.Seal(liar.genesis, as, liar.key, 1, b.Seal.First-1, b.Seal.Prev)
	require.NoError(liar.c.t, err)
	return forged[0]
}

func refuse(answer pb.Answer, also func(*node, *pb.Reply)) lie {
	return lie{reply: func(liar *node, m *pb.Reply) {
		if m.Answer = answer; also != nil {
			also(liar, m)
		}
	}}
}

func send(items func(liar *node, b []chain.Batch) [][]byte) lie { return lie{items: items} }

var lies = map[string]lie{
	"alters a record": send(func(_ *node, b []chain.Batch) [][]byte {
		return [][]byte{bytes.Replace(b[0].Raw, []byte("a15"), []byte("x15"), 1)}
	}),
	"adds a proof": send(func(_ *node, b []chain.Batch) [][]byte {
		raw := append(bytes.Clone(b[0].Raw), 'p')
		raw[len(raw)-202] = 1
		return [][]byte{raw}
	}),
	"skips a batch": send(func(_ *node, b []chain.Batch) [][]byte { return [][]byte{b[1].Raw, b[2].Raw} }),
	"repeats a batch": send(func(liar *node, _ []chain.Batch) [][]byte {
		first, _ := liar.batches(liar.view(), 0, 1)
		return [][]byte{first[0].Raw}
	}),
	"cuts a batch":    send(func(_ *node, b []chain.Batch) [][]byte { return [][]byte{b[0].Raw[:len(b[0].Raw)-203]} }),
	"sends garbage":   send(func(*node, []chain.Batch) [][]byte { return [][]byte{{}, {1, 2, 3}} }),
	"seals as itself": send(func(liar *node, b []chain.Batch) [][]byte { return [][]byte{forge(liar, liar.id, b[0]).Raw} }),
	"seals as the writer": send(func(liar *node, b []chain.Batch) [][]byte {
		return [][]byte{forge(liar, b[0].Seal.Writer, b[0]).Raw}
	}),
	"starts a term": send(func(liar *node, b []chain.Batch) [][]byte {
		start := &chain.Seal{Kind: chain.KindStart, Term: 101}
		require.NoError(liar.c.t, start.Sign(liar.genesis, b[0].Seal.Writer, liar.key))
		return [][]byte{start.Raw}
	}),
	"withholds":            {},
	"withholds and denies": {reply: func(_ *node, m *pb.Reply) { m.Report.Tip = nil }},
	"says diverged": refuse(pb.Answer_ANSWER_DISAGREE, func(liar *node, m *pb.Reply) {
		batches, _ := liar.batches(liar.view(), 0, 1)
		m.Report.Tip = forge(liar, batches[0].Seal.Writer, batches[0]).Seal.Raw
	}),
	"says pruned": refuse(pb.Answer_ANSWER_PRUNED, func(_ *node, m *pb.Reply) { m.Base = m.Report.Tip }),
	"says full":   refuse(pb.Answer_ANSWER_FULL, nil),
}

func TestFollowerLeavesALyingRelay(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.writer(seats(2 * len(lies)))
		writer.write("a", 10)
		type pair struct {
			liar, victim *node
			requests     *atomic.Int32
		}
		pairs := map[string]pair{}
		for name := range lies {
			liar := c.pinned(writer)
			victim := c.pinned(liar)
			converge(writer, victim)
			victim.stop()
			pairs[name] = pair{liar: liar, victim: victim}
		}
		writer.write("a", 50)
		for name, p := range pairs {
			converge(writer, p.liar)
			p.requests = p.liar.lie(lies[name])
			p.victim.start()
			pairs[name] = p
		}

		// Pinned, a victim has no way out, and still takes no harm.
		time.Sleep(5 * time.Second)
		for name, p := range pairs {
			st := p.victim.Status()
			require.Positive(t, p.requests.Load(), name)
			require.NotEqual(t, StateDiverged, st.State, name)
			require.EqualValues(t, 1, st.Term, name)
			require.EqualValues(t, 10, st.Applied, name)
			p.victim.stop()
		}
		// Unpinned, it still asks its old feeder first.
		for _, p := range pairs {
			c.net.Isolate(p.victim.ip)
			p.victim.start().unpin().stop()
			c.net.Rejoin(p.victim.ip)
			p.requests.Store(0)
			p.victim.start()
			p.victim.host.Peerstore().AddAddrs(p.liar.id, p.liar.host.Addrs(), time.Hour)
			p.victim.connect(p.liar)
		}
		time.Sleep(2 * time.Second)
		for name, p := range pairs {
			require.Positive(t, p.requests.Load(), name)
			p.victim.connect(writer)
		}
		deadline := time.Now().Add(15 * time.Second)
		for name, p := range pairs {
			p.victim.until(time.Until(deadline), name, func(st Status) bool { return st.Applied == 50 && st.Feeder != p.liar.id })
			p.victim.holds("a", 1, 50)
		}
	})
}
