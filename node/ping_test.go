package node

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"
)

func TestPingReachesAnyLibp2pNode(t *testing.T) {
	for _, speaksPing := range []bool{true, false} {
		h, err := libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/udp/0/quic-v1", "/ip4/127.0.0.1/tcp/0", "/ip4/127.0.0.1/tcp/0/ws"),
			libp2p.UserAgent("plain"), libp2p.Ping(speaksPing), libp2p.DisableMetrics())
		require.NoError(t, err)
		defer func() { _ = h.Close() }()
		for _, bare := range h.Addrs() {
			for _, addr := range []multiaddr.Multiaddr{bare, addrs(bare.String() + "/p2p/" + h.ID().String())[0]} {
				var steps []string
				result, err := Ping(t.Context(), addr, PingOptions{OnStep: func(s PingStep) { steps = append(steps, s.Name) }})
				require.NoError(t, err, addr)
				require.Equal(t, []string{"resolve", "connect", "handshake"}, steps)
				require.Equal(t, h.ID(), result.Peer)
				require.Equal(t, "plain", result.Agent)
				require.Contains(t, result.Protocols, protocol.ID("/ipfs/id/1.0.0"))
				require.Contains(t, stringsOf(result.Addrs), bare.String())
				require.Positive(t, result.RTT)
			}
		}
	}
}

func TestPingNamesTheStepThatFailed(t *testing.T) {
	secrets := []Secret{NewSecret()}
	n := start(t, Config{Network: &Network{Name: "test"}, Listen: loopback(), Secrets: secrets})
	web, closed := httptest.NewServer(http.NotFoundHandler()), httptest.NewServer(nil)
	defer web.Close()
	closed.Close()
	for addr, want := range map[string]string{
		"/ip4/127.0.0.1/tcp/" + port(closed.Listener):     "connect step failed.*refused",
		"/ip4/127.0.0.1/tcp/" + port(web.Listener):        "handshake step failed",
		n.Host().Addrs()[0].String() + "/p2p/" + somePeer: "handshake step failed.*" + n.ID().String(),
		n.Addrs()[0].String():                             "secret",
		"/ip4/127.0.0.1":                                  "has no port",
	} {
		_, err := Ping(t.Context(), addrs(addr)[0], PingOptions{})
		require.Error(t, err, addr)
		require.Regexp(t, want, err.Error())
	}
	_, err := Ping(t.Context(), n.Addrs()[0], PingOptions{Secrets: secrets})
	require.NoError(t, err)
}
