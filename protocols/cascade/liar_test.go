package cascade

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/protocols/cascade/internal/chain"
	"github.com/foggara/foggara/protocols/cascade/internal/pb"
	"github.com/foggara/foggara/protocols/cascade/internal/store"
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
		m := n.reply(v, req, pb.Answer_ANSWER_OK)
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

func TestFeederRefusesFalseClaims(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.writer()
		writer.write("a", 30)
		cheat := c.add().connect(writer)
		batches, err := writer.batches(writer.view(), 0, readAhead)
		require.NoError(t, err)
		at10, at30 := batches[0].Seal, batches[2].Seal
		hello := func(m *pb.Hello) (network.Stream, pb.Answer) {
			s, err := cheat.host.NewStream(t.Context(), writer.id, logProtocol)
			require.NoError(t, err)
			t.Cleanup(func() { _ = s.Reset() })
			require.NoError(t, frame.Write(s, m))
			var reply pb.Reply
			require.NoError(t, frame.Read(s, &reply, maxReply))
			return s, reply.Answer
		}
		follow := func(tip []byte) *pb.Hello {
			return &pb.Hello{Op: pb.Op_OP_FOLLOW, Log: writer.genesis[:], Tip: tip, Confirmed: 1 << 40}
		}

		cheat.Log = writer.Log // forge reads the log's identity
		otherNetwork := chain.Genesis("other", testLog)
		for want, m := range map[pb.Answer]*pb.Hello{
			pb.Answer_ANSWER_DISAGREE:    follow(forge(cheat, writer.id, batches[0]).Seal.Raw),
			pb.Answer_ANSWER_INVALID:     follow([]byte("no seal")),
			pb.Answer_ANSWER_UNKNOWN_LOG: {Op: pb.Op_OP_FOLLOW, Log: otherNetwork[:]},
		} {
			_, answer := hello(m)
			require.Equal(t, want, answer)
		}
		require.Empty(t, writer.Status().Slots)

		v := writer.view()
		for name, claim := range map[string]struct {
			base flow.Prefix
			ack  *pb.Ack
		}{
			"an ack beyond what was sent":  {v.prefix(at10), &pb.Ack{Applied: 31, Confirmed: 31}},
			"confirmed beyond applied":     {v.prefix(at10), &pb.Ack{Applied: 10, Confirmed: 30}},
			"an ack with another digest":   {v.prefix(at10), &pb.Ack{Applied: 30, Confirmed: 30, Digest: at10.Digest[:]}},
			"a stream at another position": {v.prefix(at30), &pb.Ack{Applied: 30, Confirmed: 30, Digest: at30.Digest[:]}},
		} {
			s, answer := hello(follow(at10.Raw))
			require.Equal(t, pb.Answer_ANSWER_OK, answer, name)
			r, err := flow.NewReader(s, flow.ReaderConfig{Scope: testLog, Base: claim.base, MaxItem: chain.MaxBatch})
			require.NoError(t, err, name)
			r.Note(encodeNote(claim.ack))
			time.Sleep(time.Second)
			require.Error(t, r.Err(), name)
			require.NoError(t, r.Close())
			require.EqualValues(t, 10, writer.Status().Confirmed, name)
		}

		// Everything that an earlier stream said, receipts included, is replayed on a new one.
		first, _ := hello(follow(at10.Raw))
		tape := &recorder{Stream: first}
		r, err := flow.NewReader(tape, flow.ReaderConfig{Scope: testLog, Base: v.prefix(at10), MaxItem: chain.MaxBatch})
		require.NoError(t, err)
		time.Sleep(time.Second)
		r.Note(encodeNote(&pb.Ack{Applied: 30, Confirmed: 30, Digest: at30.Digest[:]}))
		writer.confirms(30)
		require.NoError(t, r.Close())

		second, _ := hello(follow(at10.Raw))
		r, err = flow.NewReader(second, flow.ReaderConfig{Scope: testLog, Base: v.prefix(at10), MaxItem: chain.MaxBatch})
		require.NoError(t, err)
		time.Sleep(time.Second)
		require.NoError(t, r.Err())
		_, err = second.Write(tape.writes[len(tape.writes)-1])
		require.NoError(t, err)
		time.Sleep(time.Second)
		require.Error(t, r.Err(), "a receipt from an old epoch")
		require.NoError(t, r.Close())
		require.EqualValues(t, 10, writer.Status().Confirmed)
	})
}

type recorder struct {
	network.Stream
	writes [][]byte
}

func (r *recorder) Write(p []byte) (int, error) {
	r.writes = append(r.writes, slices.Clone(p))
	return r.Stream.Write(p)
}

// A lone batch is synced while its signature is checked. The power fails before
// each sync in turn, so that some crashes leave the forgery on the disk.
func TestCrashLeavesNoForgedBatch(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.writer()
		liar := c.pinned(writer)
		victim := c.pinned(liar)
		writer.write("a", 10)
		converge(writer, victim)
		victim.stop()
		writer.write("a", 20)
		converge(writer, liar)
		liar.lie(lies["seals as the writer"])

		remains := make(chan *vfs.MemFS, 2) // before the forgery's sync, and before its removal's
		victim.cfg.fs = errorfs.Wrap(victim.disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if isSync(op) && strings.HasSuffix(op.Path, ".log") && len(remains) < cap(remains) {
				remains <- victim.disk.CrashClone(vfs.CrashCloneCfg{})
			}
			return nil
		}))
		victim.start().until(soon, "the forgery's refusal", func(st Status) bool { return strings.Contains(st.Reason, "signature is wrong") })
		victim.holds("a", 1, 10)
		victim.stop()
		liar.stop()
		<-remains
		forged := <-remains

		for _, isFull := range []bool{false, true} {
			victim.cfg.fs, victim.disk = nil, forged.CrashClone(vfs.CrashCloneCfg{})
			raw, err := store.Open(forged.CrashClone(vfs.CrashCloneCfg{}), victim.path(recordsDir))
			require.NoError(t, err)
			last, err := raw.SealUpTo(20)
			require.NoError(t, errors.Join(err, raw.Close()))
			require.EqualValues(t, 20, last.Last, "the forgery is on the disk")

			full := fillable(victim, isFull)
			victim.holds("a", 1, 10)
			full.Store(false)
			converge(writer, victim.unpin().connect(writer))
			victim.stop()
			victim.start().holds("a", 1, 20)
			victim.stop()
		}
	})
}
