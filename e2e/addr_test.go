package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestInitRefusesAddressesThatCannotWork(t *testing.T) {
	t.Parallel()
	const id = "/p2p/12D3KooWDpJ7As7BWAwRMfu1VU2WCqNjvq387JEYKDBj4kx6nXTN"
	h := homeAt(t, filepath.Join(t.TempDir(), "home"))
	for _, c := range [][3]string{
		{"--listen", "/ip4/127.0.0.1/tcp/0/quic-v1", "no usable transport"},
		{"--listen", "/ip4/127.0.0.1/udp/0/quic-v1/webtransport", "no usable transport"},
		{"--listen", "/ip4/127.0.0.1/sctp/1", "no usable transport"},
		{"--announce", "/ip4/127.0.0.1/tcp/0", "port 0"},
		{"--bootstrap", "/ip4/0.0.0.0/tcp/1" + id, "nobody can dial it"},
		{"--bootstrap", "/ip4/127.0.0.1/tcp/1" + id + " /ip4/127.0.0.1/tcp/2" + id, "each multiaddr by itself"},
	} {
		h.run("init", "--network", "e2e", c[0], c[1]).fails(c[2])
		require.NoDirExists(t, h.dir)
	}
	first, second := "/ip4/127.0.0.1/tcp/1"+id, "/ip4/127.0.0.1/tcp/2"+id
	h.run("init", "--network", "e2e", "--bootstrap", first+", "+second).ok()
	require.Contains(t, readFile(t, h.dir, "network.toml"), "'"+first+"',\n  '"+second+"'")
}

func TestEveryJoinAddressCountsAndTheJoinerGetsTheSetInForce(t *testing.T) {
	t.Parallel()
	seed, down := startValidators(t, 1)[0], newHome(t)
	key, keyFile := newKey(t)
	seed.run("validators", "set", writeFile(t, "set.txt", seed.key+"\n"+key+"\n")).ok()
	late := newHome(t).start("--join", seed.addr(), "--join", down.addr())
	eventually(t, "the joiner is told", func() bool { return strings.Contains(late.daemon.stderr.String(), "set in force (2 validators)") })
	late.run("bind", "--key", keyFile).ok()
	waitMesh(seed, late)
}
