package node

import (
	"context"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/stored"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/cascade"
)

// tree returns all that dir holds, with links as their targets.
func tree(t *testing.T, dir string) map[string]string {
	all := map[string]string{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if all[path], _ = os.Readlink(path); err == nil && entry.Type().IsRegular() {
			all[path] = readFile(t, path)
		}
		return err
	}))
	return all
}

// fullHome returns a home with every file, and a check that a node has all that they hold.
func fullHome(t *testing.T) (dir string, requireWhole func(*testing.T, *Node)) {
	network, keys := newNetwork(t, 2)
	h := newHome(t, network)
	n := start(t, Config{Home: h.Dir(), Signer: keys[0], Secrets: []Secret{NewSecret()}})
	require.NoError(t, n.SetValidators(network.Validators[:1]))
	l, err := n.Logs().Open(cascade.LogConfig{Name: "blocks", Writers: []peer.ID{n.ID()}})
	require.NoError(t, err)
	_, err = l.Append(t.Context(), []byte("one"))
	require.NoError(t, err)
	_, err = n.Ban("192.0.2.0/24", 0)
	require.NoError(t, err)
	for _, hint := range []string{peersName, topicsName} {
		require.NoError(t, stored.WriteJSON(h.path(hint), &stored.Versioned{}))
	}
	require.NoError(t, n.Close())
	for _, file := range homeFiles {
		require.True(t, h.has(file.name), file.name)
	}
	return h.Dir(), func(t *testing.T, again *Node) {
		require.Equal(t, n.ID(), again.ID())
		require.Equal(t, n.Secrets(), again.Secrets())
		require.Equal(t, n.cfg.Listen, again.cfg.Listen)
		require.Equal(t, peerstore.Self{Key: keys[0].Key()}, again.Identity().View().Self())
		require.Len(t, again.Identity().Validators(), 1)
		require.Len(t, again.Bans(), 1)
		l, err := again.Logs().Log("blocks")
		require.NoError(t, err)
		require.EqualValues(t, 1, l.Status().Applied)
	}
}

func TestEveryFileIsRecoveredOrRefusedByName(t *testing.T) {
	full, requireWhole := fullHome(t)
	faults := map[string]func(path string) error{
		"missing":     func(string) error { return nil },
		"empty":       func(path string) error { return os.WriteFile(path, nil, 0o600) },
		"dangling":    func(path string) error { return os.Symlink(path+"-unmounted", path) },
		"looping":     func(path string) error { return os.Symlink(path, path) },
		"a directory": func(path string) error { return os.Mkdir(path, 0o700) },
	}
	for _, file := range homeFiles {
		for fault, apply := range faults {
			if file.dir && fault == "a directory" || file.name == dataName && fault == "missing" {
				continue // how an operator starts afresh
			}
			if testing.Short() && fault != "missing" {
				continue // the rest are mostly refused before any goroutine starts
			}
			t.Run(file.name+" "+fault, func(t *testing.T) {
				dir := t.TempDir()
				require.NoError(t, os.CopyFS(dir, os.DirFS(full)))
				path := filepath.Join(dir, file.name)
				require.NoError(t, os.RemoveAll(path))
				require.NoError(t, apply(path))
				before := tree(t, dir)
				n, err := New(t.Context(), Config{Home: dir, Control: true})
				if err != nil {
					require.ErrorContains(t, err, file.name)
					require.Equal(t, before, tree(t, dir))
					return
				}
				defer func() { require.NoError(t, n.Close()) }()
				require.Contains(t, []string{"missing", "empty"}, fault)
				requireWhole(t, n)
			})
		}
	}
}

func TestALossCanBeAccepted(t *testing.T) {
	dir, _ := fullHome(t)
	require.NoError(t, os.Remove(filepath.Join(dir, claimName)))
	_, err := InitHome(dir, InitOptions{})
	require.NoError(t, err)
	_, err = New(t.Context(), Config{Home: dir})
	require.ErrorIs(t, err, ErrIncomplete)
	_, err = InitHome(dir, InitOptions{AcceptMissing: true})
	require.NoError(t, err)
	require.Zero(t, start(t, Config{Home: dir}).Identity().View().Self().Key)
}

func TestAFailedStartLeavesNothing(t *testing.T) {
	busy, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = busy.Close() }()
	network, keys := newNetwork(t, 1)
	_, writer := newNodeKey(t)
	network.Logs = []cascade.LogConfig{{Name: "blocks", Writers: []peer.ID{writer}}}
	for _, cfg := range []Config{{}, {Network: network, Signer: keys[0], Listen: loopback(), HTTP: busy.Addr().String()}} {
		cfg.Home = filepath.Join(t.TempDir(), "home")
		_, err := New(t.Context(), cfg)
		require.Error(t, err)
		require.NoDirExists(t, cfg.Home)
	}

	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	dir := t.TempDir()
	_, err = New(ctx, Config{Home: dir, Listen: loopback(), Join: addrs("/ip4/127.0.0.1/tcp/" + port(busy) + "/p2p/" + writer.String())[0]})
	require.Error(t, err)
	require.FileExists(t, filepath.Join(dir, keyName), "an interrupted join keeps its ID")
}

func port(l net.Listener) string {
	_, port, _ := net.SplitHostPort(l.Addr().String())
	return port
}
