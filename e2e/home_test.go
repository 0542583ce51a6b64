package e2e

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/socket"
)

// home is a node's home directory, and its daemon while that runs.
type home struct {
	t      *testing.T
	binary string // what runs its daemon and its commands
	dir    string
	id     string // the peer ID, once initialised
	listen string // its one listen address
	daemon *process

	name, key, keyFile string // of its validator, if it has one
}

// homeAt wraps a directory, which need not exist yet.
func homeAt(t *testing.T, dir string) *home { return &home{t: t, binary: binary, dir: dir} }

// newHome runs init with these arguments and a free QUIC port on loopback.
func newHome(t *testing.T, initArgs ...string) *home {
	t.Helper()
	return homeAt(t, filepath.Join(t.TempDir(), "home")).init(quic, initArgs...)
}

// A transport is the pattern of a listen address.
type transport string

const (
	quic transport = "/ip4/127.0.0.1/udp/%d/quic-v1"
	tcp  transport = "/ip4/127.0.0.1/tcp/%d"
)

func (tr transport) freeAddr(t *testing.T) string { return fmt.Sprintf(string(tr), freePort(t)) }

func (h *home) init(tr transport, args ...string) *home {
	h.t.Helper()
	h.listen = tr.freeAddr(h.t)
	h.id = decode[nodeStatus](h.run(append([]string{"init", "--json", "--listen", h.listen}, args...)...)).PeerID
	return h
}

// configure adds lines to the end of config.toml.
func (h *home) configure(lines string) {
	h.t.Helper()
	require.NoError(h.t, os.WriteFile(filepath.Join(h.dir, "config.toml"), []byte(readFile(h.t, h.dir, "config.toml")+lines), 0o600))
}

// addr is the multiaddr at which others reach the node.
func (h *home) addr() string { return h.listen + "/p2p/" + h.id }

// spawn starts a command on this home in the background. stdin may be nil.
func (h *home) spawn(stdin io.Reader, args ...string) *process {
	h.t.Helper()
	return spawnCommand(h.t, stdin, exec.Command(h.binary, append([]string{"--home", h.dir}, args...)...))
}

// run runs a command on this home.
func (h *home) run(args ...string) result {
	h.t.Helper()
	return h.spawn(nil, args...).wait()
}

// pipe runs a command on this home with the given input.
func (h *home) pipe(input string, args ...string) result {
	h.t.Helper()
	return h.spawn(strings.NewReader(input), args...).wait()
}

// start runs the daemon and waits until it serves.
func (h *home) start(runArgs ...string) *home {
	h.t.Helper()
	h.launch(runArgs...)
	h.waitServing()
	return h
}

// launch runs the daemon without waiting. Its log is shown if the test fails.
func (h *home) launch(runArgs ...string) {
	h.t.Helper()
	daemon := h.spawn(nil, append([]string{"run"}, runArgs...)...)
	h.daemon = daemon
	h.t.Cleanup(func() {
		if log := daemon.stderr.String(); h.t.Failed() {
			h.t.Logf("%s (%s):\n%s", daemon, h.id, log[max(0, len(log)-4000):])
		}
	})
}

func (h *home) waitServing() {
	h.t.Helper()
	eventually(h.t, "the daemon serves in "+h.dir, func() bool {
		require.False(h.t, h.daemon.exited(), "the daemon exited: %s", &h.daemon.stderr)
		conn, err := socket.Dial(h.t.Context(), h.dir)
		return err == nil && conn.Close() == nil
	})
}

// client speaks HTTP over the daemon's control socket.
func (h *home) client() *http.Client {
	transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return socket.Dial(ctx, h.dir)
	}}
	h.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

// startAll starts daemons all at once.
func startAll(homes ...*home) {
	for _, h := range homes {
		h.launch()
	}
	for _, h := range homes {
		h.waitServing()
	}
}

// stop ends the daemon with SIGTERM, and requires a clean exit.
func (h *home) stop() {
	h.t.Helper()
	h.daemon.signal(syscall.SIGTERM)
	h.daemon.wait().ok()
}

// kill ends the daemon with SIGKILL.
func (h *home) kill() { h.daemon.kill() }

type nodeStatus struct {
	PeerID, Network, Validator string
	Addrs, Warnings            []string
	ReachableValidators        int
}

func (h *home) status() nodeStatus {
	h.t.Helper()
	return decode[nodeStatus](h.run("status", "--json"))
}

// validatorState returns the state and the reason that this node gives for a key.
func (h *home) validatorState(key string) (state, reason string) {
	h.t.Helper()
	type entry struct{ Key, State, Reason string }
	list := decode[struct{ Validators []entry }](h.run("validators", "--json")).Validators
	if i := slices.IndexFunc(list, func(e entry) bool { return e.Key == key }); i >= 0 {
		return list[i].State, list[i].Reason
	}
	return "", ""
}

// waitState waits until this node gives a validator that state.
func (h *home) waitState(key, want string) {
	h.t.Helper()
	eventually(h.t, key+" is "+want+" on "+h.id, func() bool {
		state, _ := h.validatorState(key)
		return state == want
	})
}

// waitMesh waits until each of these nodes reaches its whole validator set.
func waitMesh(homes ...*home) {
	for _, h := range homes {
		h.t.Helper()
		h.run("validators", "wait").ok()
	}
}

// message is a line of receive --json.
type message struct {
	From, Lane string
	Payload    []byte
}

// receive takes exactly n messages.
func (h *home) receive(n int, args ...string) []message {
	h.t.Helper()
	return decodeLines[message](h.t, h.run(append([]string{"receive", "--json", "--count", fmt.Sprint(n)}, args...)...).ok())
}

// newKey makes a validator key, and returns it with its file.
func newKey(t *testing.T) (key, file string) {
	t.Helper()
	file = filepath.Join(t.TempDir(), "validator.key")
	return decode[struct{ Key string }](run(t, "key", "gen", "--out", file, "--json")).Key, file
}

// newValidators makes n bound homes, val0 and so on, of the network "e2e",
// without starting them. Each knows the given bootstrap addresses, or, if
// there are none, the first validator.
func newValidators(t *testing.T, n int, tr transport, bootstrap ...string) []*home {
	t.Helper()
	homes := make([]*home, n)
	network := "name = \"e2e\"\n"
	for i := range homes {
		h := homeAt(t, filepath.Join(t.TempDir(), "home"))
		h.name = fmt.Sprint("val", i)
		h.key, h.keyFile = newKey(t)
		network += fmt.Sprintf("[[validators]]\nkey = %q\nname = %q\n", h.key, h.name)
		homes[i] = h
	}
	file := writeFile(t, "network.toml", network)
	for _, h := range homes {
		args := []string{"--network-file", file}
		for _, addr := range bootstrap {
			args = append(args, "--bootstrap", addr)
		}
		h.init(tr, args...).run("bind", "--key", h.keyFile).ok()
		if len(bootstrap) == 0 {
			bootstrap = []string{h.addr()}
		}
	}
	return homes
}

// startValidators starts n validators on QUIC and waits for their full mesh.
func startValidators(t *testing.T, n int) []*home {
	t.Helper()
	homes := newValidators(t, n, quic)
	startMesh(homes...)
	return homes
}

// startMesh starts validators, the bootstrap peer first, and waits for their full mesh.
func startMesh(homes ...*home) {
	startAll(homes[0])
	startAll(homes[1:]...)
	waitMesh(homes...)
}

var (
	firstPort = rand.IntN(portCount)
	portsUsed atomic.Int64
)

const lowestPort, portCount = 10000, 20000

// freePort returns a port that is free for TCP and UDP. It lies below the
// ephemeral range, so no outgoing connection takes it while a daemon restarts.
func freePort(t *testing.T) int {
	t.Helper()
	for range portCount {
		port := lowestPort + (firstPort+int(portsUsed.Add(1)))%portCount
		if isFree(fmt.Sprint("127.0.0.1:", port)) {
			return port
		}
	}
	t.Fatal("no free port")
	return 0
}

func isFree(addr string) bool {
	// A child forked meanwhile would hold these sockets until it calls exec.
	spawning.Lock()
	defer spawning.Unlock()
	l, err := net.Listen("tcp", addr)
	if err != nil {
		return false
	}
	defer l.Close()
	c, err := net.ListenPacket("udp", addr)
	return err == nil && c.Close() == nil
}
