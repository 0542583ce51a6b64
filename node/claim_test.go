package node

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/peerstore"
)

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

func TestTheStoreSavesABindingToo(t *testing.T) {
	network, keys := newNetwork(t, 1)
	h := newHome(t, network)
	n := start(t, Config{Home: h.Dir()})
	b, err := peerstore.Bind(keys[0], network.Name, n.ID())
	require.NoError(t, err)
	require.NoError(t, n.Identity().SetBinding(b))
	require.NoError(t, n.Close())
	require.Equal(t, peerstore.Self{Key: keys[0].Key()}, start(t, Config{Home: h.Dir()}).Identity().View().Self())
}

func TestAKeyThatIsNotPinnedReplacesNoWorkingBinding(t *testing.T) {
	network, keys := newNetwork(t, 2)
	h := newHome(t, network)
	n := start(t, Config{Home: h.Dir(), Signer: keys[0]})
	saved := readFile(t, h.path(claimName))
	for _, key := range keys {
		require.ErrorIs(t, n.ClaimPin(key.Key()), peerstore.ErrNotPinned)
	}
	require.NoError(t, n.Close())
	require.ErrorIs(t, h.ClaimPin(keys[1].Key()), peerstore.ErrNotPinned)
	require.NoError(t, os.Remove(h.path(networkName)))
	require.ErrorIs(t, h.ClaimPin(keys[1].Key()), peerstore.ErrNotPinned)
	require.Equal(t, saved, readFile(t, h.path(claimName)))
}

func TestABindingThatWouldNotCountReplacesNone(t *testing.T) {
	network, keys := newNetwork(t, 2)
	_, network.Validators[1].Peer = newNodeKey(t)
	h := newHome(t, network)
	bind := func(i int) error {
		b, err := peerstore.Bind(keys[i], network.Name, h.ID())
		require.NoError(t, err)
		return h.SetBinding(b)
	}
	require.NoError(t, bind(0))
	before := tree(t, h.Dir())
	require.ErrorIs(t, bind(1), peerstore.ErrDisplaced)
	require.Equal(t, before, tree(t, h.Dir()))
}
