package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/stretchr/testify/require"
)

const websocket transport = "/ip4/127.0.0.1/tcp/%d/ws"

func newSecret(t *testing.T) (id, file string) {
	file = filepath.Join(t.TempDir(), "network.secret")
	return decode[struct{ ID string }](run(t, "secret", "gen", "--out", file, "--json")).ID, file
}

func (h *home) secretIDs() []string {
	return decode[struct{ IDs []string }](h.run("secret", "show", "--json")).IDs
}

func TestAPrivateNetworkTellsOutsidersWhyAndNothingElse(t *testing.T) {
	t.Parallel()
	id, file := newSecret(t)
	_, wrong := newSecret(t)
	listen := []string{tcp.freeAddr(t), websocket.freeAddr(t)}
	seed := newHome(t, "--network", "hush", "--secret-file", file, "--listen", listen[0], "--listen", listen[1]).start()
	require.NotContains(t, seed.run("status").ok()+seed.daemon.stderr.String(), strings.TrimSpace(readFile(t, file)))

	for _, addr := range append(listen, seed.listen) {
		addr += "/p2p/" + seed.id
		joiner := newHome(t)
		for args, want := range map[string]string{"--log-level=error": "has no secret", "--secret-file=" + wrong: "different secret"} {
			joiner.run("run", "--join", addr, "--log-level=error", args).fails(want, "--secret-file")
			require.NoFileExists(t, filepath.Join(joiner.dir, "network.toml"))
		}
		joiner.start("--join", addr, "--secret-file", file)
		require.Equal(t, "hush", joiner.status().Network)
		require.Equal(t, []string{id}, joiner.secretIDs())
		joiner.stop()

		outsider, err := libp2p.New(libp2p.NoListenAddrs, libp2p.DisableMetrics())
		require.NoError(t, err)
		defer outsider.Close()
		info, err := peer.AddrInfoFromString(addr)
		require.NoError(t, err)
		for _, id := range []protocol.ID{"/foggara/join/1", "/foggara/log/1", "/meshsub/1.1.0"} {
			_ = outsider.Connect(t.Context(), *info) // which succeeds or not, by who is faster
			_, err = outsider.NewStream(t.Context(), info.ID, id)
			require.Error(t, err)
		}
		protocols, err := outsider.Peerstore().GetProtocols(info.ID)
		require.NoError(t, err)
		require.Empty(t, protocols)
	}
}

func TestASecretIsRotatedByRestartsAndNeverLost(t *testing.T) {
	t.Parallel()
	_, old := newSecret(t)
	nextID, next := newSecret(t)
	run(t, "secret", "gen", "--out", old).fails(old, "never overwritten")
	homes := newValidators(t, 2, quic)
	for _, h := range homes {
		h.run("init", "--secret-file", old).ok()
	}
	a := homes[0]
	a.run("init", "--secret-file", "").fails("empty")
	a.run("init", "--secret-file", a.keyFile).fails(a.keyFile, "not a secret")
	a.run("init", "--secret-file", next).fails("never overwritten")
	a.run("run", "--secret-file", next).fails("rotation")
	startMesh(homes...)
	for _, args := range [][]string{{"--secret-file", old, "--secret-file", next}, {"--secret-file", next}} {
		for _, h := range homes {
			h.stop()
			h.start(args...)
			waitMesh(homes...)
		}
	}
	require.Equal(t, []string{nextID}, a.secretIDs())

	a.run("secret", "clear").fails("in use")
	a.stop()
	require.NoError(t, os.Remove(filepath.Join(a.dir, "secret")))
	a.run("run").fails("lost its secret", "--secret-file", "secret clear")
	a.run("secret", "clear").ok()
	a.start()
	a.run("connect", homes[1].addr()).fails("has no secret")
}

func TestAReleasedNodeNeitherOpensAPrivateHomeNorGetsIn(t *testing.T) {
	eachRelease(t, func(t *testing.T, r *release) {
		_, file := newSecret(t)
		private := newHome(t, "--network", "e2e", "--secret-file", file)
		private.binary = r.binary
		private.run("run").fails("(private)")

		private.binary = binary
		private.start()
		old := homeOf(t, r.binary).init(quic, "--network", "e2e").start()
		old.run("connect", private.addr()).fails()
		private.run("connect", old.addr()).fails("the peer has none")
		require.NotContains(t, old.run("peers").ok(), private.id)
	})
}
