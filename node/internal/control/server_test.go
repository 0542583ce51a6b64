package control_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/api/foggara/v1/foggarav1connect"
	"github.com/foggara/foggara/internal/socket"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/node/internal/control"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/cascade"
)

const token = "a-token-for-these-tests"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// sidecar is a validator in memory, its API, and gRPC clients for that.
type sidecar struct {
	*node.Node
	key      string
	server   *control.Server
	home     string
	client   *http.Client
	messages foggarav1connect.MessagesServiceClient
	channels foggarav1connect.ChannelsServiceClient
	logs     foggarav1connect.LogServiceClient
	direct   foggarav1connect.DirectServiceClient
}

// newSidecars starts connected validators with these names.
func newSidecars(t testing.TB, names ...string) []*sidecar {
	network := &node.Network{Name: "control"}
	var signers []peerstore.Signer
	for _, name := range names {
		signer, err := peerstore.GenerateKey(peerstore.Ed25519)
		require.NoError(t, err)
		signers = append(signers, signer)
		network.Validators = append(network.Validators, peerstore.Validator{Key: signer.Key(), Name: name})
	}
	var all []*sidecar
	for _, signer := range signers {
		n, err := node.New(t.Context(), node.Config{
			Network: network, Signer: signer, NoDHT: true,
			Listen: []multiaddr.Multiaddr{multiaddr.StringCast("/ip4/127.0.0.1/tcp/0")},
		})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, n.Close()) })
		if len(all) > 0 {
			require.NoError(t, n.Connect(t.Context(), all[0].Addrs()[0]))
		}
		all = append(all, serve(t, n, signer.Key()))
	}
	for _, s := range all {
		require.NoError(t, s.Broadcaster().WaitReachable(t.Context(), -1))
	}
	return all
}

func serve(t testing.TB, n *node.Node, key peerstore.Key) *sidecar {
	s := &sidecar{Node: n, key: key.String(), home: t.TempDir()}
	err := os.Mkdir(filepath.Join(s.home, "data"), 0o700)
	require.NoError(t, err)
	s.server, err = control.Serve(control.Backend{
		Host: n.Host(), Identity: n.Identity(), Membership: n.Membership(),
		Broadcaster: n.Broadcaster(), Coded: n.Coded(), Direct: n.Direct(), Heads: n.Heads(), Logs: n.Logs(), Node: n,
		Dial: n.Membership().Connect, NetworkLogs: func() []cascade.LogConfig { return nil },
	}, control.Config{Home: s.home, TCP: "127.0.0.1:0", Token: token})
	require.NoError(t, err)

	transport := &http.Transport{Protocols: new(http.Protocols), DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return socket.Dial(ctx, s.home)
	}}
	transport.Protocols.SetUnencryptedHTTP2(true)
	t.Cleanup(func() {
		transport.CloseIdleConnections()
		require.NoError(t, s.server.Close())
	})
	client := &http.Client{Transport: transport}
	s.client = client
	s.messages = foggarav1connect.NewMessagesServiceClient(client, "http://foggara", connect.WithGRPC())
	s.direct = foggarav1connect.NewDirectServiceClient(client, "http://foggara", connect.WithGRPC())
	s.channels = foggarav1connect.NewChannelsServiceClient(client, "http://foggara", connect.WithGRPC())
	s.logs = foggarav1connect.NewLogServiceClient(client, "http://foggara", connect.WithGRPC())
	return s
}

// post makes a JSON call over TCP and HTTP/1.1.
func (s *sidecar) post(t *testing.T, authorization, call, body string) (int, string) {
	t.Helper()
	return s.postTo(t, authorization, "foggara.v1."+call, body)
}

func (s *sidecar) postTo(t *testing.T, authorization, path, body string) (int, string) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+s.server.TCPAddr().String()+"/"+path, strings.NewReader(body))
	require.NoError(t, err)
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Authorization", authorization)
	res, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	require.NoError(t, err)
	defer res.Body.Close()
	answer, err := io.ReadAll(res.Body)
	require.NoError(t, err)
	return res.StatusCode, string(answer)
}

func requireCode(t *testing.T, want connect.Code, err error) {
	t.Helper()
	require.Error(t, err)
	require.Equal(t, want, connect.CodeOf(err), err.Error())
}

func TestCloseEndsEveryKindOfCall(t *testing.T) {
	s := newSidecars(t, "a")[0]
	receiving := s.receiveStream(t, 1)
	sending := s.messages.BroadcastStream(t.Context())
	require.NoError(t, sending.Send(&foggarav1.BroadcastRequest{}))
	_, err := sending.Receive()
	require.NoError(t, err)
	events, err := s.messages.WatchPeerings(t.Context(), connect.NewRequest(&foggarav1.WatchPeeringsRequest{}))
	require.NoError(t, err)
	silent, err := socket.Dial(t.Context(), s.home)
	require.NoError(t, err)
	defer silent.Close()

	require.NoError(t, s.server.Close())
	_, err = receiving.Receive()
	requireCode(t, connect.CodeUnavailable, err)
	_, err = sending.Receive()
	requireCode(t, connect.CodeUnavailable, err)
	require.False(t, events.Receive())
	requireCode(t, connect.CodeUnavailable, events.Err())
	require.NoFileExists(t, socket.Path(s.home))

	consumer, err := s.Broadcaster().Consume()
	require.NoError(t, err, "the lanes are still held")
	consumer.Close()
}
