package node

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	logging "github.com/ipfs/go-log/v2"
	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/peer"
	quic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/socket"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/cascade"
)

func TestCloseLeavesNothing(t *testing.T) {
	for _, listen := range loopback() {
		t.Run(listen.Protocols()[1].Name, func(t *testing.T) {
			defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
			network, keys := newNetwork(t, 2)
			home, err := InitHome(t.TempDir(), InitOptions{Listen: []multiaddr.Multiaddr{listen}})
			require.NoError(t, err)
			network.Logs = []cascade.LogConfig{{Name: "blocks", Writers: []peer.ID{home.ID()}}}
			cfg := Config{Home: home.Dir(), Network: network, Signer: keys[0], Control: true, HTTP: "127.0.0.1:0"}
			a := start(t, cfg)
			b := start(t, Config{Join: a.Addrs()[0], Signer: keys[1], Listen: []multiaddr.Multiaddr{listen}})
			awaitMesh(t, patience, a, b)
			vote(t, a, b)

			written, err := a.Logs().Log("blocks")
			require.NoError(t, err)
			bookmark, err := written.Append(t.Context(), []byte("block"))
			require.NoError(t, err)
			followed, err := b.Logs().Log("blocks")
			require.NoError(t, err)
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			require.NoError(t, followed.Wait(ctx, bookmark))

			// Clients that never hang up.
			scraper, err := net.Dial("tcp", a.HTTPAddr().String())
			require.NoError(t, err)
			defer func() { _ = scraper.Close() }()
			client, err := socket.Dial(ctx, home.Dir())
			require.NoError(t, err)
			defer func() { _ = client.Close() }()

			cfg.Listen, cfg.HTTP = a.Host().Addrs(), a.HTTPAddr().String()
			require.NoError(t, a.Close())
			require.NoError(t, b.Close())
			require.NoError(t, start(t, cfg).Close(), "the ports and the home are free at once")
		})
	}
}

func TestPortInUse(t *testing.T) {
	// Noted before any host starts, since a new host starts goroutines for a while.
	running := goleak.IgnoreCurrent()
	t.Cleanup(func() { goleak.VerifyNone(t, running) })
	network := &Network{Name: "test"}
	first := start(t, Config{Network: network, Listen: loopback(), HTTP: "127.0.0.1:0"})
	// A stock libp2p host sets SO_REUSEPORT, and would share its port with another.
	stock, err := libp2p.New(libp2p.Transport(tcp.NewTCPTransport), libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0"), libp2p.DisableRelay())
	require.NoError(t, err)
	defer func() { require.NoError(t, stock.Close()) }()

	home := t.TempDir()
	for _, taken := range append(first.Host().Addrs(), stock.Addrs()...) {
		_, err := New(t.Context(), Config{Home: home, Network: network, Listen: append(loopback(), taken)})
		require.ErrorIs(t, err, ErrPortInUse)
		require.ErrorContains(t, err, taken.String())
	}
	_, err = New(t.Context(), Config{Home: home, Network: network, Listen: loopback(), HTTP: first.HTTPAddr().String()})
	require.ErrorIs(t, err, ErrPortInUse)
}

func TestConfigMistakes(t *testing.T) {
	network, keys := newNetwork(t, 1)
	key, id := newNodeKey(t)
	bind := func(network string, id peer.ID) *peerstore.Binding {
		b, err := peerstore.Bind(keys[0], network, id)
		require.NoError(t, err)
		return b
	}
	for want, cfg := range map[string]Config{
		"set Config.Network, or Config.Join": {},
		"does not exist; put the network's":  {Home: t.TempDir()},
		"the network has no name":            {Network: &Network{}},
		"only one of Binding, Signer":        {Network: network, Signer: keys[0], Pinned: keys[0].Key()},
		"set Home":                           {Network: network, Control: true},
		"names no peer":                      {Join: loopback()[0]},
		"own peer ID":                        {NodeKey: key, Join: addrs("/ip4/127.0.0.1/tcp/1/p2p/" + id.String())[0]},
		"write /quic-v1 after":               {Network: network, Listen: addrs("/ip4/127.0.0.1/udp/0")},
		"end it in /udp/PORT/quic-v1":        {Network: network, Listen: addrs("/ip4/127.0.0.1/tcp/0/ws")},
		"pass the key as Config.NodeKey":     {Network: network, Libp2p: []libp2p.Option{libp2p.Identity(key)}},
		`binding is for network "main"`:      {Network: network, NodeKey: key, Binding: bind("main", id)},
		"binding is for another node":        {Network: network, Binding: bind("test", id)},
	} {
		if cfg.Listen == nil {
			cfg.Listen = loopback()
		}
		_, err := New(t.Context(), cfg)
		require.ErrorContains(t, err, want)
	}
}

func TestAnnounceAndOptionsReplaceTheDefaults(t *testing.T) {
	cfg := Config{Network: &Network{Name: "test"}, Listen: loopback(), Announce: addrs("/dns4/node.test/tcp/4747")}
	n := start(t, cfg)
	require.Equal(t, addrs("/dns4/node.test/tcp/4747/p2p/"+n.ID().String()), n.Addrs())

	cfg.Libp2p = []libp2p.Option{
		libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0"),
		libp2p.AddrsFactory(func(own []multiaddr.Multiaddr) []multiaddr.Multiaddr { return own }),
	}
	n = start(t, cfg)
	require.Regexp(t, `^\[/ip4/127.0.0.1/tcp/\d+/p2p/\w+\]$`, fmt.Sprint(n.Addrs()))
}

func TestDefaultPortIsSavedOrGivenUp(t *testing.T) {
	simulate(t, 0, func(t *testing.T, w *world) {
		var ports []string
		for range 2 {
			cfg := w.machine(0)
			cfg.Home, cfg.Listen = t.TempDir(), nil
			cfg.Libp2p = append(cfg.Libp2p, libp2p.Transport(quic.NewTransport))
			n := start(t, cfg)
			listening := n.Host().Network().ListenAddresses()
			require.NoError(t, n.Close())
			require.Equal(t, listening, start(t, cfg).Host().Network().ListenAddresses())
			ports = append(ports, listening[0][1].Value())
		}
		require.Equal(t, "4747", ports[0])
		require.NotEqual(t, "4747", ports[1])
	})
}

func TestRestartTakesNoKeyBack(t *testing.T) {
	simulate(t, 2, func(t *testing.T, w *world) {
		witness, old, moved := w.validator(0), w.validator(1), w.machine(2)
		old.Home, moved.Signer = t.TempDir(), old.Signer
		w.bootstrapFrom(witness)
		n, first := start(t, witness), start(t, old)
		awaitMesh(t, 2*time.Second, n, first)
		second := start(t, moved)
		displaced := func() bool { return strings.Contains(strings.Join(first.Warnings(), "\n"), "displaced") }
		hosttest.Eventually(t, 2*time.Second, "the old node knows", displaced)

		require.NoError(t, first.Close())
		first = start(t, old)
		require.True(t, displaced())
		time.Sleep(time.Minute)
		vote(t, second, n)
	})
}

func TestLogsAsJSON(t *testing.T) {
	before, dir := logging.GetConfig(), t.TempDir()
	defer logging.SetupLogging(before)
	t.Setenv("GOLOG_LOG_LEVEL", "")
	t.Setenv("GOLOG_LOG_FMT", "")
	logging.SetupLogging(logging.Config{Level: logging.LevelError, File: filepath.Join(dir, "out")})
	require.NoError(t, os.WriteFile(filepath.Join(dir, configName), []byte("[logging]\nformat = 'json'\nlevel = 'warn'"), 0o600))

	require.NoError(t, SetupLogging(dir, Logging{}))
	log.Info("hidden")
	log.Warnw("shown", "count", 1)
	require.NoError(t, SetupLogging(dir, Logging{Level: "error,foggara/node=debug"}))
	log.Debug("detail")
	require.ErrorContains(t, SetupLogging("", Logging{Level: "loud"}), "use debug, info")

	out, err := os.ReadFile(filepath.Join(dir, "out"))
	require.NoError(t, err)
	var messages []string
	for line := range bytes.Lines(out) {
		var entry struct{ Msg string }
		require.NoError(t, json.Unmarshal(line, &entry))
		messages = append(messages, entry.Msg)
	}
	require.Equal(t, []string{"shown", "detail"}, messages)
}

// BenchmarkStar starts a hub and 1,000 validators that peer only with it, and
// reports what each costs at rest, its share of the hub included.
func BenchmarkStar(b *testing.B) {
	const leaves = 1000
	for b.Loop() {
		network, keys := newNetwork(b, leaves+1)
		heap, goroutines := hosttest.LiveHeap(), runtime.NumGoroutine()
		nodes := make([]*Node, leaves+1)
		for i := range nodes {
			cfg := Config{Network: network, Signer: keys[i], Listen: loopback()[:1], NoDHT: true}
			if all := network.Validators; i > 0 {
				cfg.Network = &Network{Name: "test", Bootstrap: nodes[0].Addrs(), Validators: []peerstore.Validator{all[0], all[i]}}
			}
			nodes[i] = start(b, cfg)
		}
		ctx, cancel := context.WithTimeout(b.Context(), patience)
		require.NoError(b, nodes[0].Broadcaster().WaitReachable(ctx, leaves))
		cancel()
		b.ReportMetric(float64(hosttest.LiveHeap()-heap)/leaves/1024, "heap-KiB/node")
		b.ReportMetric(float64(runtime.NumGoroutine()-goroutines)/leaves, "goroutines/node")
		for _, n := range slices.Backward(nodes) {
			require.NoError(b, n.Close())
		}
	}
}
