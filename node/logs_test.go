package node

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/api/foggara/v1/foggarav1connect"
	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/socket"
	"github.com/foggara/foggara/protocols/cascade"
	"github.com/foggara/foggara/protocols/flow"
)

func logClient(home string) foggarav1connect.LogServiceClient {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return socket.Dial(ctx, home) }
	return foggarav1connect.NewLogServiceClient(&http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}, "http://foggara")
}

func logConfig(t *testing.T, n *Node, name string) cascade.LogConfig {
	t.Helper()
	l, err := n.Logs().Log(name)
	require.NoError(t, err)
	return l.Config()
}

func TestASkippedLogThatIsFollowedLaterIsStillTheNetworks(t *testing.T) {
	_, first := newNodeKey(t)
	_, second := newNodeKey(t)
	network := &Network{Name: "test", Logs: []cascade.LogConfig{
		{Name: "blocks", Writers: []peer.ID{first}, Verify: func(cascade.Record) error { return nil }},
	}}
	cfg := Config{Home: t.TempDir(), Network: network, Listen: loopback(), NoFollow: true, RetainBytes: 1 << 20, Control: true}
	n := start(t, cfg)
	require.Empty(t, n.Logs().Logs())
	_, err := logClient(cfg.Home).Follow(t.Context(), connect.NewRequest(&foggarav1.LogFollowRequest{Name: "blocks"}))
	require.NoError(t, err)
	require.NotNil(t, logConfig(t, n, "blocks").Verify)
	require.Equal(t, cfg.RetainBytes, logConfig(t, n, "blocks").RetainBytes)
	require.NoError(t, n.Close())

	network.Logs[0].Writers = []peer.ID{first, second}
	network.Logs[0].Retired = []cascade.Retirement{{Writer: first}}
	got := logConfig(t, start(t, cfg), "blocks")
	require.NotNil(t, got.Verify)
	require.Equal(t, network.Logs[0].Writers, got.Writers)
	require.Equal(t, network.Logs[0].Retired, got.Retired)
}

func TestSkippingALogFreesItsName(t *testing.T) {
	_, writer := newNodeKey(t)
	network := &Network{Name: "test", Logs: []cascade.LogConfig{{Name: "blocks", Writers: []peer.ID{writer}}}}
	cfg := Config{Home: t.TempDir(), Network: network, Listen: loopback(), SkipLogs: []string{"blocks"}, RetainBytes: 1 << 20, Control: true}
	n := start(t, cfg)
	_, err := logClient(cfg.Home).Create(t.Context(), connect.NewRequest(&foggarav1.LogCreateRequest{Name: "blocks"}))
	require.NoError(t, err)
	require.NoError(t, n.Close())

	got := logConfig(t, start(t, cfg), "blocks")
	require.Equal(t, []peer.ID{n.ID()}, got.Writers)
	require.Zero(t, got.RetainBytes)
}

func TestAStrangerFollowsEveryLogOfTheNetworkAndStillHearsHeads(t *testing.T) {
	simulate(t, 0, func(t *testing.T, w *world) {
		feeder := w.machine(0)
		w.bootstrapFrom(feeder)
		for i := range hosttest.Scaled(maxNetworkLogs, 10) {
			w.network.Logs = append(w.network.Logs, cascade.LogConfig{Name: fmt.Sprint("log", i), Writers: []peer.ID{idOf(t, feeder)}})
		}
		writer, follower := start(t, feeder), start(t, w.machine(1))
		for _, l := range writer.Logs().Logs() {
			_, err := l.Append(t.Context(), []byte("one"))
			require.NoError(t, err)
		}
		hosttest.Eventually(t, 30*time.Second, "every log has arrived", func() bool {
			return !slices.ContainsFunc(follower.Logs().Logs(), func(l *cascade.Log) bool { return l.Status().Applied == 0 })
		})
		own, err := writer.Heads().Join("dag")
		require.NoError(t, err)
		require.NoError(t, own.Announce([]byte("head")))
		heard, err := follower.Heads().Join("dag")
		require.NoError(t, err)
		hosttest.Eventually(t, 10*time.Second, "the head has arrived", func() bool { return len(heard.Latest()) == 1 })
	})
}

func TestAStrangerFollowsManyLogsFromOneFeederAndStillHearsHeads(t *testing.T) {
	logs := hosttest.Scaled(255, 30) // with the topic below, all that a node may join
	simulate(t, 1, func(t *testing.T, w *world) {
		// Leaving so many topics can fill gossipsub's queue, and it tries again within a second.
		t.Cleanup(func() { time.Sleep(time.Second) })
		cfg := w.validator(0)
		w.bootstrapFrom(cfg)
		feeder, follower := start(t, cfg), start(t, w.machine(1))
		w.awaitMember(time.Minute, follower, feeder.ID())
		for i := range logs {
			log := cascade.LogConfig{Name: fmt.Sprint("log", i), Writers: []peer.ID{feeder.ID()}}
			source, err := feeder.Logs().Open(log)
			require.NoError(t, err)
			_, err = source.Append(t.Context(), []byte("record"))
			require.NoError(t, err)
			_, err = follower.Logs().Open(log)
			require.NoError(t, err)
		}
		hosttest.Eventually(t, 15*time.Second, "every log has its record and its feeder", func() bool {
			return !slices.ContainsFunc(follower.Logs().Logs(), func(l *cascade.Log) bool {
				st := l.Status()
				return st.Applied != 1 || st.State != cascade.StateOK
			})
		})
		heard, err := follower.Heads().Join("tips")
		require.NoError(t, err)
		told, err := feeder.Heads().Join("tips")
		require.NoError(t, err)
		require.NoError(t, told.Announce([]byte("tip")))
		hosttest.Eventually(t, 5*time.Second, "the head", func() bool { return len(heard.Latest()) == 1 })
	})
}

func TestLogsDrawOnTheNodesMemory(t *testing.T) {
	n := start(t, Config{Network: &Network{Name: "test"}, Listen: loopback()})
	l, err := n.Logs().Open(cascade.LogConfig{Name: "blocks", Writers: []peer.ID{n.ID()}})
	require.NoError(t, err)
	_, err = l.Append(t.Context(), make([]byte, 1<<20))
	require.NoError(t, err)
	require.Greater(t, n.cfg.Broadcast.Budget.Used(flow.Stores), 1<<20)
}
