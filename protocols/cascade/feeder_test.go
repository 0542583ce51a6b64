package cascade

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/protocols/cascade/internal/chain"
	"github.com/foggara/foggara/protocols/cascade/internal/pb"
	"github.com/foggara/foggara/protocols/flow"
)

func TestSlowFollowerDelaysNobody(t *testing.T) {
	// Under the race detector a disk is much faster than a MemFS.
	writer := realWriter(t, Config{Dir: t.TempDir()})
	resume := make(chan struct{})
	release := sync.OnceFunc(func() { close(resume) })
	defer release()
	stuck := realFollower(t, writer, Config{Dir: t.TempDir()}, func(Record) error { <-resume; return nil })
	sibling := realFollower(t, writer, Config{Dir: t.TempDir()}, nil)

	const count = 24 // MiB, far more than the buffers on the way
	var last Bookmark
	for range count {
		last = mustAppend(t, writer, make([]byte, 1<<20))
	}
	mustWait(t, sibling, last)
	hosttest.Eventually(t, time.Minute, "it knows that it is behind", func() bool {
		st := stuck.Status()
		return st.State == StateCatchingUp && st.Head == count
	})
	require.Less(t, writer.Status().SentBytes, uint64(count+14)<<20, "what is on the way to it is bounded")
	release()
	mustWait(t, stuck, last)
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

func TestPreferredFollowerDisplacesAStranger(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		validator := c.add()
		writer := c.writer(seats(1), func(cfg *Config) { cfg.Preferred = func(id peer.ID) bool { return id == validator.id } })
		stranger := c.joined(writer)
		stranger.fedBy(writer)
		validator.connect(writer).open(writer.Config()).fedBy(writer)
		stranger.fedBy(validator)
		writer.until(soon, "the old slot is released", func(st Status) bool { return len(st.Slots) == 1 })

		st := c.pinned(writer).until(soon, "a refusal", func(st Status) bool { return st.Reason != "looking for a feeder" })
		require.Equal(t, StateNoFeeder, st.State)
		require.Contains(t, st.Reason, "as many followers")
		require.Equal(t, writer.id, validator.Status().Feeder)
	})
}

func TestFullFeederLendsASeatForRecordsThatOnlyItHas(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.writer(seats(1))
		absent := c.joined(writer)
		writer.write("a", 10)
		writer.confirms(10)
		converge(writer, absent)
		absent.crash()
		sibling := c.joined(writer)
		writer.write("a", 100)
		converge(writer, sibling)
		require.EqualValues(t, 101, sibling.prune(100).First)

		absent.start().connect(writer).fedBy(sibling)
		absent.holds("a", 1, 100)
		writer.confirms(100)
		require.Equal(t, writer.id, sibling.Status().Feeder)
	})
}

// No hello moves a log, or gets a slot outside what the log holds.
func FuzzHello(f *testing.F) {
	l := seedLog(f)
	want := l.Status()
	hello, _ := l.follower.client.hello(pb.Op_OP_FOLLOW)
	f.Add(encodeNote(hello))
	f.Add(encodeNote(&pb.Hello{Op: pb.Op_OP_FOLLOW, Log: l.genesis[:], Oldest: true, Confirmed: 9}))
	f.Fuzz(func(t *testing.T, data []byte) {
		var m pb.Hello
		if proto.Unmarshal(data, &m) != nil {
			return
		}
		req, err := parseRequest("peer", &m)
		if err != nil {
			return
		}
		l.auditor.hear(t.Context(), req.from, append(req.starts, req.tip)...)
		on := &session{stop: func() {}}
		l.feeder.admit(req, on)
		st := l.Status()
		require.Equal(t, []any{StateOK, want.Term, want.Head}, []any{st.State, st.Term, st.Head})
		require.True(t, st.First-1 <= st.Confirmed && st.Confirmed <= st.Applied)
		l.feeder.leave(req.from, on)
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
