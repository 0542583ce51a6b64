package probe

import (
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/dial"
)

func newHost(t *testing.T) host.Host {
	h, err := libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0"), libp2p.DisableMetrics(), libp2p.DisableRelay())
	require.NoError(t, err)
	t.Cleanup(func() { _ = h.Close() })
	return h
}

func TestAPeerDialsBackOnlyAMembersOwnIPAddress(t *testing.T) {
	elsewhere, err := net.Listen("tcp", "127.0.0.2:0")
	if err != nil {
		t.Skip("this system has one loopback address")
	}
	defer func() { _ = elsewhere.Close() }()
	other, err := manet.FromNetAddr(elsewhere.Addr())
	require.NoError(t, err)

	asker, helper := newHost(t), newHost(t)
	var member atomic.Bool
	s := Serve(helper, Config{Member: func(peer.ID) bool { return member.Load() }, Visitor: func() ([]libp2p.Option, bool) { return nil, true }})
	defer func() { _ = s.Close() }()
	conn, err := dial.For(asker).Connect(t.Context(), *host.InfoFromHost(helper))
	require.NoError(t, err)

	addrs := []multiaddr.Multiaddr{asker.Addrs()[0], helper.Addrs()[0], other, nil, multiaddr.StringCast("/p2p/" + asker.ID().String())}
	_, err = Ask(t.Context(), conn, addrs)
	require.Error(t, err)

	member.Store(true)
	var answer Answer
	// The refused stream may still hold the asker's one place.
	require.Eventually(t, func() bool {
		answer, err = Ask(t.Context(), conn, addrs)
		return err == nil
	}, time.Minute, 10*time.Millisecond)
	require.Equal(t, map[int]bool{0: true, 1: false}, answer.Reached)
	require.Less(t, answer.Ahead.Abs(), time.Millisecond)
	require.NoError(t, elsewhere.(*net.TCPListener).SetDeadline(time.Now().Add(10*time.Millisecond)))
	_, err = elsewhere.Accept()
	require.Error(t, err, "nobody has dialled it")
}
