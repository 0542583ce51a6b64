package cascade

import (
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/protocols/cascade/internal/pb"
)

func FuzzReply(f *testing.F) {
	l := seedLog(f)
	m := l.feeder.reply(l.view(), request{}, pb.Answer_ANSWER_OK)
	m.Referrals = []*pb.Referral{{Id: []byte(l.svc.host.ID()), Addrs: [][]byte{l.svc.host.Addrs()[0].Bytes()}}}
	f.Add([]byte(l.svc.host.ID()), encodeNote(m))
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
