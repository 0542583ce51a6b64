package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Files of a home.
const (
	nodeKeyFile = "node.key"
	bindingFile = "binding.json"
)

func TestMistakesGiveOneClearLine(t *testing.T) {
	t.Parallel()
	fresh := homeAt(t, filepath.Join(t.TempDir(), "fresh"))
	fresh.run("init", "--listen", "127.0.0.1:4747").fails("--listen", "127.0.0.1:4747", "multiaddr")
	fresh.run("init", "--network", "e2e", "--bootstrap", "/ip4/127.0.0.1/tcp/4747").fails("--bootstrap", "/p2p/")
	fresh.run("init", "--network-file", writeFile(t, "network.toml", "title = 'e2e'\n")).fails("network.toml", "title")
	fresh.run("init", "--validators", writeFile(t, "set.txt", "")).fails("--network")
	fresh.run("run", "--join", "/ip4/127.0.0.1/udp").fails("--join", "multiaddr")
	fresh.run("id").fails("foggara init")
	fresh.run("status").fails("no daemon is running", "foggara run")
	require.NoDirExists(t, fresh.dir, "a refused command made a home")
	fresh.run("run", "--listen", quic.freeAddr(t)).fails("network.toml", "--join")

	misspelt := newHome(t, "--network", "e2e")
	misspelt.configure("lisen = []\n")
	misspelt.run("run").fails("config.toml", "lisen")

	h := newHome(t, "--network", "e2e").start()
	h.run("run", "--listen", quic.freeAddr(t)).fails(h.dir, "in use")
	require.Equal(t, h.id, h.status().PeerID, "the second run disturbed the first")
	h.run("connect", "/ip4/127.0.0.1/tcp/4747").fails("/p2p/")
	h.run("connect", tcp.freeAddr(t)+"/p2p/"+misspelt.id).fails("dial")

	// A port in use is an error even if another address is free.
	other := newHome(t, "--network", "e2e")
	other.run("run", "--listen", h.listen).fails(h.listen, "in use", "--listen")
	port := freePort(t)
	taken, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	require.NoError(t, err)
	defer taken.Close()
	other.run("run", "--listen", other.listen, "--listen", fmt.Sprintf(string(tcp), port)).fails(fmt.Sprint(port), "in use")

	h.kill()
	h.run("peers").fails("no daemon is running", "foggara run")
}

func TestNoKeyIsEverOverwritten(t *testing.T) {
	t.Parallel()
	_, keyFile := newKey(t)
	key := readFile(t, keyFile)
	run(t, "key", "gen", "--out", keyFile).fails(keyFile)
	require.Equal(t, key, readFile(t, keyFile))

	h := newHome(t, "--network", "e2e")
	files := func() []string {
		return []string{readFile(t, h.dir, nodeKeyFile), readFile(t, h.dir, "network.toml"), readFile(t, h.dir, "config.toml")}
	}
	before := files()
	require.Equal(t, h.id, decode[nodeStatus](h.run("init", "--json")).PeerID)
	h.run("init", "--node-key", keyFile).fails(nodeKeyFile)
	h.run("init", "--network", "other").fails("network.toml")
	h.run("init", "--listen", quic.freeAddr(t)).fails("config.toml")
	require.Equal(t, before, files())
	if info, err := os.Stat(filepath.Join(h.dir, nodeKeyFile)); runtime.GOOS != "windows" {
		require.NoError(t, err)
		require.Equal(t, os.FileMode(0o600), info.Mode())
	}

	// A damaged key may still be recovered, so it is not replaced either.
	require.NoError(t, os.WriteFile(filepath.Join(h.dir, nodeKeyFile), []byte("damaged"), 0o600))
	h.run("init").fails(nodeKeyFile)
	h.run("run").fails(nodeKeyFile)
	require.Equal(t, "damaged", readFile(t, h.dir, nodeKeyFile))

	// The same key file gives the same peer ID in any home.
	require.Equal(t, newHome(t, "--node-key", keyFile).id, newHome(t, "--node-key", keyFile).id)
}

func TestJoiningByOneMultiaddr(t *testing.T) {
	t.Parallel()
	key, _ := newKey(t)
	seed := newHome(t, "--network", "e2e", "--validators", writeFile(t, "set.txt", key+"\n")).start()

	// No init: run makes the home, here under a path too long for a socket address.
	joiner := homeAt(t, filepath.Join(t.TempDir(), strings.Repeat("a long name ", 12)+"x", strings.Repeat("é", 100), "home"))
	listen := quic.freeAddr(t)
	joiner.start("--join", seed.addr(), "--listen", listen)
	status := joiner.status()
	require.Equal(t, "e2e", status.Network)
	require.Equal(t, []string{listen + "/p2p/" + status.PeerID}, status.Addrs)
	joiner.daemon.waitFor(status.Addrs[0])
	require.Contains(t, joiner.daemon.stderr.String(), "fingerprint")
	require.Contains(t, readFile(t, joiner.dir, "network.toml"), key)

	// It remembers whom it met, and its stale socket is no obstacle.
	hasSeed := func() bool { return strings.Contains(joiner.run("peers").ok(), seed.id) }
	eventually(t, "the joiner is connected", hasSeed)
	joiner.kill()
	joiner.start("--listen", listen)
	eventually(t, "the joiner is connected again", hasSeed)
	joiner.stop()
	require.Equal(t, status.PeerID, decode[nodeStatus](joiner.run("id", "--json")).PeerID)

	// A node that has a network keeps it.
	other := newHome(t, "--network", "other")
	before := readFile(t, other.dir, "network.toml")
	other.start("--join", seed.addr(), "--listen", listen)
	eventually(t, "it says why it cannot join", func() bool {
		return strings.Contains(strings.Join(other.status().Warnings, " "), `"e2e"`)
	})
	require.Equal(t, []string{listen + "/p2p/" + other.id}, other.status().Addrs)
	require.Contains(t, readFile(t, other.dir, "config.toml"), other.listen, "--listen is for one run")
	require.Equal(t, before, readFile(t, other.dir, "network.toml"))
}
