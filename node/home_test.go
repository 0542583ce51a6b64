package node

import (
	"bytes"
	"crypto/sha256"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/cascade"
)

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
		{claimName, `{"version": 1, "binding": "AAAA"}`, "bind again", peerstore.ErrInvalidBinding},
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

var keepHome = flag.String("keep-home", "", "copy the home of TestHomeOutlivesARestart here, as the fixture of a new format version")

// derived returns validator i of the stored homes. Its keys come from its number,
// so the fixtures hold none.
func (w *world) derived(i int) Config {
	nodeSeed, validatorSeed := sha256.Sum256([]byte{'n', byte(i)}), sha256.Sum256([]byte{'v', byte(i)})
	cfg := w.machine(i)
	var err error
	cfg.NodeKey, _, err = crypto.GenerateEd25519Key(bytes.NewReader(nodeSeed[:]))
	require.NoError(w.t, err)
	cfg.Signer, err = peerstore.NewPrivateKey(peerstore.Ed25519, validatorSeed[:])
	require.NoError(w.t, err)
	return cfg
}

// fillHome gives validator 0 something of everything that a home stores.
func (w *world) fillHome(dir string) {
	t, own, other, revoked := w.t, w.derived(0), w.derived(1), w.derived(2).Signer
	w.network.Validators = []peerstore.Validator{{Key: own.Signer.Key()}, {Key: other.Signer.Key()}}
	w.network.Logs = []cascade.LogConfig{{Name: "blocks", Writers: []peer.ID{idOf(t, other), idOf(t, own)}}}
	_, err := InitHome(dir, InitOptions{Network: w.network, NodeKey: own.NodeKey, Listen: own.Listen})
	require.NoError(t, err)
	own.Home = dir
	n := start(t, own)
	other.Bootstrap = n.Addrs()
	second := start(t, other)
	awaitMesh(t, 2*time.Second, n, second)

	require.NoError(t, n.SetValidators(append(w.network.Validators, peerstore.Validator{Key: revoked.Key(), Name: "revoked"})))
	revocation, err := peerstore.Bind(revoked, "test", "")
	require.NoError(t, err)
	require.NoError(t, n.SetBinding(revocation))

	mine, theirs := n.Logs().Logs()[0], second.Logs().Logs()[0]
	bookmark, err := theirs.Append(t.Context(), []byte("one"), []byte("two"))
	require.NoError(t, err)
	require.NoError(t, mine.Wait(t.Context(), bookmark))
	_, err = mine.Promote(t.Context())
	require.NoError(t, err)
	_, err = mine.Append(t.Context(), []byte("three"))
	require.NoError(t, err)
	hosttest.Eventually(t, time.Minute, "the old writer holds a slot", func() bool {
		slots := mine.Status().Slots
		return len(slots) == 1 && slots[0].Confirmed == 3
	})
	require.NoError(t, n.Close())
	require.NoError(t, second.Close())
	for _, name := range []string{keyName, lockName} {
		require.NoError(t, os.Remove(filepath.Join(dir, name)))
	}
}

// checkHome starts from nothing but the home and the node key.
func (w *world) checkHome(dir string) {
	t, own, other := w.t, w.derived(0), w.derived(1)
	n := start(t, Config{Home: dir, NodeKey: own.NodeKey, Libp2p: own.Libp2p})
	require.Empty(t, n.Warnings())
	view := n.Identity().View()
	require.Equal(t, peerstore.Self{Key: own.Signer.Key()}, view.Self())
	require.Len(t, view.Entries(), 3)
	require.Equal(t, idOf(t, other), view.Entries()[1].Peer)
	require.Equal(t, other.Listen, view.Entries()[1].Addrs)
	require.Equal(t, peerstore.Invalid, view.Entries()[2].State)
	remembered, err := n.readRemembered()
	require.NoError(t, err)
	require.Equal(t, []peer.AddrInfo{{ID: idOf(t, other), Addrs: other.Listen}}, remembered.Peers)

	blocks, err := n.Logs().Log("blocks")
	require.NoError(t, err)
	verified, err := blocks.Verify(t.Context())
	require.NoError(t, err)
	require.EqualValues(t, 3, verified)
	require.Equal(t, idOf(t, other), blocks.Status().Slots[0].ID)
	var payloads []string
	for record, err := range blocks.Read(t.Context(), 1) {
		require.NoError(t, err)
		payloads = append(payloads, string(record.Payload))
	}
	require.Equal(t, []string{"one", "two", "three"}, payloads)
	bookmark, err := blocks.Append(t.Context(), []byte("four"))
	require.NoError(t, err)
	require.Equal(t, cascade.Bookmark{Term: 2, LSN: 4}, bookmark)
}

func TestHomeOutlivesARestart(t *testing.T) {
	simulate(t, 0, func(t *testing.T, w *world) {
		dir := t.TempDir()
		w.fillHome(dir)
		if *keepHome != "" {
			require.NoError(t, os.CopyFS(*keepHome, os.DirFS(dir)))
		}
		w.checkHome(dir)
	})
}

// The fixture is a promise to users: when this fails, mend the code.
func TestVersion1HomeOpens(t *testing.T) {
	simulate(t, 0, func(t *testing.T, w *world) {
		dir := t.TempDir()
		require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/home-v1")))
		w.checkHome(dir)
	})
}
