package secret

import (
	"context"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	"github.com/libp2p/go-libp2p/p2p/protocol/ping"
	quic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/quicreuse"
	"github.com/libp2p/go-libp2p/p2p/transport/websocket"
	"github.com/multiformats/go-multiaddr"
	"github.com/multiformats/go-multistream"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
)

const patience = time.Minute

type testHost struct {
	host.Host
	guard     *Guard
	connected atomic.Int64 // connections that the host was ever told of
}

// newHost listens on every transport. Without keys it is a plain libp2p host.
func newHost(t *testing.T, keys ...Key) *testHost {
	h := new(testHost)
	if len(keys) > 0 {
		h.guard = NewGuard(keys)
	}
	h.Host = hosttest.New(t, libp2p.Transport(quic.NewTransport), libp2p.Transport(websocket.New), libp2p.EnableRelay(),
		libp2p.ListenAddrStrings("/ip4/127.0.0.1/udp/0/quic-v1", "/ip4/127.0.0.1/tcp/0/ws"), h.guard.Option)
	h.Network().Notify(&network.NotifyBundle{ConnectedF: func(network.Network, network.Conn) { h.connected.Add(1) }})
	return h
}

func (h *testHost) addr(last int) multiaddr.Multiaddr {
	for _, addr := range h.Addrs() {
		if addr[len(addr)-1].Code() == last {
			return addr
		}
	}
	return nil
}

func dialAt(ctx context.Context, from host.Host, to peer.ID, addr multiaddr.Multiaddr) (network.Conn, error) {
	from.Peerstore().ClearAddrs(to)
	from.Peerstore().AddAddr(to, addr, time.Minute)
	from.Network().(*swarm.Swarm).Backoff().Clear(to)
	return from.Network().DialPeer(network.WithAllowLimitedConn(ctx, "test"), to)
}

// ask opens a stream, and returns why that failed.
func ask(ctx context.Context, c network.Conn, id protocol.ID) error {
	s, err := c.NewStream(network.WithAllowLimitedConn(ctx, "test"))
	if err != nil {
		return err
	}
	defer func() { _ = s.Reset() }()
	return multistream.SelectProtoOrFail(id, s)
}

func onEachTransport(t *testing.T, test func(t *testing.T, dial func(from, to *testHost) (network.Conn, error))) {
	for _, last := range []int{multiaddr.P_QUIC_V1, multiaddr.P_TCP, multiaddr.P_WS} {
		t.Run(multiaddr.ProtocolWithCode(last).Name, func(t *testing.T) {
			t.Parallel()
			test(t, func(from, to *testHost) (network.Conn, error) {
				return dialAt(t.Context(), from, to.ID(), to.addr(last))
			})
		})
	}
}

func TestHostsThatShareASecretConnect(t *testing.T) {
	onEachTransport(t, func(t *testing.T, dial func(from, to *testHost) (network.Conn, error)) {
		old, next := New(), New()
		for _, pair := range [][2][]Key{{{old}, {old}}, {{old, next}, {old}}, {{next}, {old, next}}} {
			a, b := newHost(t, pair[0]...), newHost(t, pair[1]...)
			_, err := dial(a, b)
			require.NoError(t, err)
			require.NoError(t, (<-ping.Ping(t.Context(), a, b.ID())).Error)
			require.NoError(t, (<-ping.Ping(t.Context(), b, a.ID())).Error)
		}
	})
}

func TestAnOutsiderGetsOnlyTheReason(t *testing.T) {
	onEachTransport(t, func(t *testing.T, dial func(from, to *testHost) (network.Conn, error)) {
		member, outsider, mistaken := newHost(t, New()), newHost(t), newHost(t, New())
		member.SetStreamHandler("/app", func(network.Stream) { t.Error("a handler ran") })
		for _, id := range []protocol.ID{"/app", "/ipfs/id/1.0.0", ping.ID} {
			// The reason is sent for a short time only, which a stalled machine can miss.
			hosttest.Eventually(t, patience, "the outsider is told why", func() bool {
				c, err := dial(outsider, member)
				if err == nil {
					err = ask(t.Context(), c, id)
					_ = c.Close()
				}
				require.Error(t, err)
				return Explain(err) == ErrNeeded //nolint:errorlint // nothing is wrapped around it
			})
		}
		_, err := dial(mistaken, member)
		require.ErrorIs(t, err, ErrWrong)
		_, err = dial(member, outsider)
		require.ErrorIs(t, err, ErrOpen)

		require.Zero(t, member.connected.Load()+mistaken.connected.Load())
		protocols, err := outsider.Peerstore().GetProtocols(member.ID())
		require.NoError(t, err)
		require.Empty(t, protocols)
		require.Positive(t, member.guard.Refusals()["missing"])
		require.EqualValues(t, 1, member.guard.Refusals()["wrong"])
	})
}

func TestOnQUICTheReasonHasWords(t *testing.T) {
	member, outsider := newHost(t, New()), newHost(t)
	hosttest.Eventually(t, patience, "the outsider reads the reason", func() bool {
		c, err := dialAt(t.Context(), outsider, member.ID(), member.addr(multiaddr.P_QUIC_V1))
		require.NoError(t, err)
		err = ask(t.Context(), c, ping.ID)
		require.Error(t, err)
		return strings.Contains(err.Error(), "this network is private")
	})
}

func TestAListenerThatEchoesTheProofIsRefused(t *testing.T) {
	member, mock := newHost(t, New()), newHost(t)
	mock.SetStreamHandler(protocolID, func(s network.Stream) { _, _ = io.Copy(s, s) })
	_, err := dialAt(t.Context(), member, mock.ID(), mock.addr(multiaddr.P_TCP))
	require.ErrorIs(t, err, ErrWrong)
	require.Zero(t, member.connected.Load())
}

// The relay has both secrets, so only the exchange inside the circuit can refuse.
func TestACircuitNeedsItsOwnProof(t *testing.T) {
	ours, theirs := New(), New()
	via, member, friend, stranger := newHost(t, ours, theirs), newHost(t, ours), newHost(t, ours), newHost(t, theirs)
	service, err := relay.New(via)
	require.NoError(t, err)
	defer func() { _ = service.Close() }()
	_, err = client.Reserve(t.Context(), member, *host.InfoFromHost(via))
	require.NoError(t, err)
	circuit := via.addr(multiaddr.P_TCP).Encapsulate(multiaddr.StringCast("/p2p/" + via.ID().String() + "/p2p-circuit"))

	c, err := dialAt(t.Context(), friend, member.ID(), circuit)
	require.NoError(t, err)
	require.True(t, c.Stat().Limited)
	require.NoError(t, ask(t.Context(), c, ping.ID))
	_, err = dialAt(t.Context(), stranger, member.ID(), circuit)
	require.ErrorIs(t, err, ErrWrong)
	require.Empty(t, member.Network().ConnsToPeer(stranger.ID()))
}

func TestAPunchedHoleHasOneListener(t *testing.T) {
	key := New()
	a, b := newHost(t, key), newHost(t, key)
	done := make(chan error)
	go func() {
		_, err := dialAt(network.WithSimultaneousConnect(t.Context(), false, "test"), b, a.ID(), a.addr(multiaddr.P_QUIC_V1))
		done <- err
	}()
	// Until b waits, a's connection reaches b's listener, which must work as well.
	hosttest.Eventually(t, patience, "b's dial gets a's connection", func() bool {
		c, err := dialAt(network.WithSimultaneousConnect(t.Context(), true, "test"), a, b.ID(), b.addr(multiaddr.P_QUIC_V1))
		require.NoError(t, err)
		require.NoError(t, ask(t.Context(), c, ping.ID))
		_ = c.Close()
		select {
		case err := <-done:
			require.NoError(t, err)
			return true
		default:
			return false
		}
	})
}

func TestATransportThatBypassesTheGuardConnectsNobody(t *testing.T) {
	guard := NewGuard([]Key{New()})
	member, outsider := hosttest.New(t, guard.Option), newHost(t)
	sockets, err := quicreuse.NewConnManager([32]byte{}, [32]byte{})
	require.NoError(t, err)
	defer func() { _ = sockets.Close() }()
	late, err := quic.NewTransport(member.Peerstore().PrivKey(member.ID()), sockets, nil, nil, nil)
	require.NoError(t, err)
	require.NoError(t, member.Network().(*swarm.Swarm).AddTransport(late))
	_, err = dialAt(t.Context(), member, outsider.ID(), outsider.addr(multiaddr.P_QUIC_V1))
	require.ErrorIs(t, err, swarm.ErrGaterDisallowedConnection)
}
