package node

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
)

const (
	latency  = 10 * time.Millisecond // of a simulated link, one way
	patience = time.Minute           // for what happens on the real clock
)

func addrs(list ...string) (out []multiaddr.Multiaddr) {
	for _, s := range list {
		out = append(out, multiaddr.StringCast(s))
	}
	return out
}

func loopback() []multiaddr.Multiaddr {
	return addrs("/ip4/127.0.0.1/udp/0/quic-v1", "/ip4/127.0.0.1/tcp/0")
}

func newNodeKey(t testing.TB) (crypto.PrivKey, peer.ID) {
	key, _, err := crypto.GenerateKeyPair(crypto.Ed25519, 0)
	require.NoError(t, err)
	id, err := peer.IDFromPrivateKey(key)
	require.NoError(t, err)
	return key, id
}

func newNetwork(t testing.TB, validators int) (*Network, []*peerstore.PrivateKey) {
	network, keys := &Network{Name: "test"}, make([]*peerstore.PrivateKey, validators)
	for i := range keys {
		var err error
		keys[i], err = peerstore.GenerateKey(peerstore.Ed25519)
		require.NoError(t, err)
		network.Validators = append(network.Validators, peerstore.Validator{Key: keys[i].Key(), Name: fmt.Sprint("v", i)})
	}
	return network, keys
}

func start(t testing.TB, cfg Config) *Node {
	t.Helper()
	n, err := New(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, n.Close()) })
	return n
}

func awaitMesh(t testing.TB, limit time.Duration, validators ...*Node) {
	t.Helper()
	hosttest.Eventually(t, limit, "every validator reaches every other", func() bool {
		for _, n := range validators {
			if b := n.Broadcaster(); b.ReachableValidatorCount(b.Targets()) < len(validators)-1 {
				return false
			}
		}
		return true
	})
}

// vote sends one message and returns how long it took.
func vote(t testing.TB, from, to *Node) time.Duration {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	sent := time.Now()
	require.NoError(t, from.Broadcaster().SendToValidator(ctx, to.Identity().View().Self().Key, broadcast.Message{Payload: []byte("vote")}))
	got, err := to.Broadcaster().Receive(ctx)
	require.NoError(t, err)
	require.Equal(t, from.Identity().View().Self().Key, got.From)
	require.Equal(t, "vote", string(got.Payload))
	return time.Since(sent)
}

// world is a network of nodes on simulated links, in virtual time. The bubble
// fails a test that leaves a goroutine behind.
type world struct {
	t       *testing.T
	links   *simlink.Net
	network *Network
	keys    []*peerstore.PrivateKey
}

func simulate(t *testing.T, validators int, test func(t *testing.T, w *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, links: simlink.New(simlink.Config{Link: simlink.Link{Latency: latency}})}
		t.Cleanup(func() { require.NoError(t, w.links.Close()) })
		w.network, w.keys = newNetwork(t, validators)
		test(t, w)
	})
}

// at returns the Config of a new node with that address.
func (w *world) at(ip netip.Addr, port int) Config {
	key, _ := newNodeKey(w.t)
	return Config{
		Network: w.network, NodeKey: key,
		Listen: []multiaddr.Multiaddr{simlink.ListenAddr(ip, port)},
		Libp2p: []libp2p.Option{w.links.Option(ip)},
	}
}

// machine is at for a node with an IP address of its own.
func (w *world) machine(i int) Config { return w.at(simlink.Addr(i), simlink.Port) }

func (w *world) validator(i int) Config {
	cfg := w.machine(i)
	cfg.Signer = w.keys[i]
	return cfg
}

// bootstrapFrom makes the node that cfg will start the only bootstrap peer.
func (w *world) bootstrapFrom(cfg Config) {
	w.network.Bootstrap = addrs(fmt.Sprintf("%s/p2p/%s", cfg.Listen[0], idOf(w.t, cfg)))
}

func idOf(t testing.TB, cfg Config) peer.ID {
	id, err := peer.IDFromPrivateKey(cfg.NodeKey)
	require.NoError(t, err)
	return id
}

// crash stops a node that has an IP address of its own, with no goodbye.
func (w *world) crash(n *Node) {
	ip, err := n.Addrs()[0].ValueForProtocol(multiaddr.P_IP4)
	require.NoError(w.t, err)
	w.links.Crash(netip.MustParseAddr(ip))
	require.NoError(w.t, n.Close())
}

func (w *world) awaitMember(limit time.Duration, n *Node, id peer.ID) {
	w.t.Helper()
	hosttest.Eventually(w.t, limit, "the nodes are connected", func() bool { return n.Membership().IsMember(id) })
}

func readFile(t testing.TB, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

// contents returns every file under dir.
func contents(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, path))
		files[path] = string(data)
		return err
	}))
	return files
}

func newHome(t *testing.T, network *Network) *Home {
	h, err := InitHome(filepath.Join(t.TempDir(), "new", "home"), InitOptions{Network: network, Listen: loopback()})
	require.NoError(t, err)
	return h
}

func get(t *testing.T, n *Node, path string) (int, string) {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	res, err := client.Get("http://" + n.HTTPAddr().String() + path)
	require.NoError(t, err)
	defer func() { _ = res.Body.Close() }()
	body, err := io.ReadAll(res.Body)
	require.NoError(t, err)
	return res.StatusCode, string(body)
}
