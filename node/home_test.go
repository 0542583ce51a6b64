package node

import (
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
)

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

func TestInitNeverOverwrites(t *testing.T) {
	network, _ := newNetwork(t, 1)
	h := newHome(t, nil)
	_, err := h.Network()
	require.ErrorIs(t, err, ErrNoNetwork)
	again, err := InitHome(h.Dir(), InitOptions{Network: network})
	require.NoError(t, err, "a missing file is added")
	require.Equal(t, h.ID(), again.ID())

	before := contents(t, h.Dir())
	otherKey, _ := newNodeKey(t)
	for name, opts := range map[string]InitOptions{
		keyName:     {NodeKey: otherKey},
		networkName: {Network: &Network{Name: "test"}},
		configName:  {Listen: loopback()[:1]},
	} {
		_, err := InitHome(h.Dir(), opts)
		require.ErrorIs(t, err, fs.ErrExist)
		require.ErrorContains(t, err, name)
	}
	_, err = New(t.Context(), Config{Home: h.Dir(), NodeKey: otherKey})
	require.ErrorIs(t, err, fs.ErrExist)
	_, err = InitHome(h.Dir(), InitOptions{Network: network, Listen: loopback()})
	require.NoError(t, err, "the same again is no conflict")
	require.Equal(t, before, contents(t, h.Dir()))
}

func TestInitPicksAFreePort(t *testing.T) {
	h, err := InitHome(t.TempDir(), InitOptions{})
	require.NoError(t, err)
	s, err := h.settings()
	require.NoError(t, err)
	require.Regexp(t, `^/ip4/0.0.0.0/udp/[1-9]\d+/quic-v1$`, s.Listen[0].String())
	require.Equal(t, "/ip4/0.0.0.0/tcp/"+s.Listen[0][1].Value(), s.Listen[1].String())
}

func TestKeyIsPrivate(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no file modes")
	}
	h := newHome(t, &Network{Name: "test"})
	for path, mode := range map[string]fs.FileMode{h.Dir(): 0o700, h.path(keyName): 0o600} {
		info, err := os.Stat(path)
		require.NoError(t, err)
		require.Equal(t, mode, info.Mode().Perm())
	}
	require.NoError(t, os.Chmod(h.path(keyName), 0o644))
	require.Contains(t, start(t, Config{Home: h.Dir()}).Warnings()[0], "chmod 600")
}

func TestOneNodePerHome(t *testing.T) {
	network, keys := newNetwork(t, 1)
	h := newHome(t, network)
	n := start(t, Config{Home: h.Dir()})
	_, err := New(t.Context(), Config{Home: h.Dir()})
	require.ErrorIs(t, err, ErrHomeInUse)
	require.ErrorIs(t, h.ClaimPin(keys[0].Key()), ErrHomeInUse)

	require.NoError(t, n.ClaimPin(keys[0].Key()))
	beside, err := OpenHome(h.Dir())
	require.NoError(t, err)
	key, err := beside.Validator()
	require.NoError(t, err)
	require.Equal(t, keys[0].Key(), key)
	require.Equal(t, n.ID(), beside.ID())
}

func TestUnusableHomeIsLeftAlone(t *testing.T) {
	const newer = `{"version": 2, "network": ["of", "another", "shape"], "peers": 7}`
	for _, tc := range []struct {
		file, data, want string
		is               error
	}{
		{formatName, newer, "upgrade foggara", ErrNewerFormat},
		{peersName, newer, "upgrade foggara", ErrNewerFormat},
		{claimName, newer, "upgrade foggara", ErrNewerFormat},
		{formatName, "{", "is damaged", ErrDamaged},
		{claimName, `{"version": 1, "binding": "AAAA"}`, "run foggara bind again", peerstore.ErrInvalidBinding},
		{networkName, `name = "other"`, `holds the data of network "test"`, nil},
		{keyName, "not a key", "restore it from a backup", nil},
		{keyName, "", "restore node.key", ErrNoHome},
	} {
		h := newHome(t, &Network{Name: "test"})
		require.NoError(t, start(t, Config{Home: h.Dir()}).Close())
		require.NoError(t, os.WriteFile(h.path(tc.file), []byte(tc.data), 0o600))
		if tc.data == "" {
			require.NoError(t, os.Remove(h.path(tc.file)))
		}
		if tc.file == formatName {
			require.NoError(t, os.Remove(h.path(lockName)))
		}
		before := contents(t, h.Dir())
		_, err := New(t.Context(), Config{Home: h.Dir()})
		require.ErrorContains(t, err, tc.want)
		if tc.is != nil {
			require.ErrorIs(t, err, tc.is)
		}
		require.Equal(t, before, contents(t, h.Dir()), tc.file)
	}
}

func TestDamagedHintsStopNothing(t *testing.T) {
	h := newHome(t, &Network{Name: "test"})
	require.NoError(t, h.prepareData("test"))
	require.NoError(t, os.WriteFile(h.path(peersName), []byte(`{"version": 1, "peers": [{"Addrs": [7]}]}`), 0o600))
	require.Empty(t, start(t, Config{Home: h.Dir()}).Warnings())
}

func TestBindingWithoutARunningNode(t *testing.T) {
	network, keys := newNetwork(t, 2)
	h := newHome(t, network)
	sign := func(b peerstore.Binding) *peerstore.Binding {
		require.NoError(t, b.Sign(keys[0]))
		return &b
	}
	ahead := uint64(time.Now().Add(time.Hour).UnixMicro())
	older := sign(peerstore.Binding{Network: "test", Peer: h.ID(), Serial: 1})
	require.NoError(t, h.SetBinding(sign(peerstore.Binding{Network: "test", Peer: h.ID(), Serial: ahead})))
	require.ErrorIs(t, h.SetBinding(older), peerstore.ErrSuperseded)
	require.ErrorIs(t, h.SetBinding(sign(peerstore.Binding{Network: "main", Peer: h.ID()})), peerstore.ErrOtherNetwork)

	// An application that still passes the older one keeps the newer.
	n := start(t, Config{Home: h.Dir(), Binding: older})
	require.Equal(t, peerstore.Self{Key: keys[0].Key()}, n.Identity().View().Self())
	require.NoError(t, n.SetValidators(network.Validators[:1]))
	require.NoError(t, n.Close())
	set, err := h.Validators()
	require.NoError(t, err)
	require.Equal(t, network.Validators[:1], set)

	serial, err := h.NextSerial(keys[0].Key())
	require.NoError(t, err)
	require.Equal(t, ahead+1, serial)
	require.NoError(t, h.SetBinding(sign(peerstore.Binding{Network: "test", Serial: serial})))
	self, err := h.Self()
	require.NoError(t, err)
	require.ErrorIs(t, self.Err, peerstore.ErrRevoked)
	require.ErrorIs(t, start(t, Config{Home: h.Dir()}).Identity().View().Self().Err, peerstore.ErrRevoked)
}

func TestBindingForAnotherNetworkIsAWarning(t *testing.T) {
	network, keys := newNetwork(t, 1)
	h := newHome(t, nil)
	wrong, err := peerstore.Bind(keys[0], "main", h.ID())
	require.NoError(t, err)
	require.NoError(t, h.SetBinding(wrong))

	n := start(t, Config{Home: h.Dir(), Network: network})
	require.Contains(t, n.Warnings()[0], `binding is for network "main", this node is on "test"`)
	right, err := peerstore.Bind(keys[0], "test", h.ID())
	require.NoError(t, err)
	require.NoError(t, n.SetBinding(right))
	require.Empty(t, n.Warnings())
}
