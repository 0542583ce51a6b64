package cascade

import (
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/protocols/cascade/internal/chain"
	"github.com/foggara/foggara/protocols/cascade/internal/pb"
)

// seedLog returns a log in its second term, which has pruned its first record.
func seedLog(f *testing.F) *Log {
	l := realWriter(f, Config{})
	mustAppend(f, l, []byte("a"))
	l.enforce(func(d *durable) { d.writeTerm = 0 })
	_, err := l.Promote(f.Context())
	require.NoError(f, err)
	mustAppend(f, l, []byte("b"), []byte("c"))
	_, err = l.Prune(f.Context(), 1)
	require.NoError(f, err)
	return l
}

func FuzzParseBookmark(f *testing.F) {
	f.Add("3:500")
	f.Add(" 0:18446744073709551615\n")
	f.Fuzz(func(t *testing.T, s string) {
		if b, err := ParseBookmark(s); err == nil {
			again, err := ParseBookmark(b.String())
			require.NoError(t, err)
			require.Equal(t, b, again)
		}
	})
}

// No hello moves a log, or gets a slot outside what the log holds.
func FuzzHello(f *testing.F) {
	l := seedLog(f)
	want := l.Status()
	hello, _ := l.hello(pb.Op_OP_FOLLOW)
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
		l.hear(t.Context(), req.from, append(req.starts, req.tip)...)
		session := &feeding{stop: func() {}}
		l.admit(req, session)
		st := l.Status()
		require.Equal(t, []any{StateOK, want.Term, want.Head}, []any{st.State, st.Term, st.Head})
		require.True(t, st.First-1 <= st.Confirmed && st.Confirmed <= st.Applied)
		l.endSession(req.from, session)
	})
}

func FuzzReply(f *testing.F) {
	l := seedLog(f)
	m := l.reply(l.view(), request{}, pb.Answer_ANSWER_OK)
	m.Referrals = []*pb.Referral{{Id: []byte(l.self), Addrs: [][]byte{l.svc.host.Addrs()[0].Bytes()}}}
	f.Add([]byte(l.self), encodeNote(m))
	f.Fuzz(func(t *testing.T, from, data []byte) {
		var m pb.Reply
		if proto.Unmarshal(data, &m) != nil {
			return
		}
		if r, err := parseReply(peer.ID(from), &m); err == nil {
			require.LessOrEqual(t, len(r.path), maxPath)
			require.LessOrEqual(t, len(r.referrals), maxReferrals)
			require.True(t, r.refusal() != nil || r.path[len(r.path)-1] == r.from)
		}
	})
}

func FuzzState(f *testing.F) {
	l := seedLog(f)
	l.mu.Lock()
	seed, err := proto.Marshal(l.encodeLocked(l.durable))
	l.mu.Unlock()
	require.NoError(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		var state pb.State
		if proto.Unmarshal(data, &state) != nil {
			return
		}
		if d, err := decodeState(&state); err == nil {
			require.NoError(t, d.cfg.Check())
			require.Equal(t, string(state.Starts), string(chain.JoinSeals(d.starts...)))
			require.Equal(t, string(state.Base), string(chain.JoinSeals(d.base)))
		}
	})
}
