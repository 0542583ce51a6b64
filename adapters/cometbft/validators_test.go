package cometbft

import (
	"strings"
	"testing"
	"time"

	"github.com/cometbft/cometbft/crypto"
	"github.com/cometbft/cometbft/crypto/ed25519"
	"github.com/cometbft/cometbft/crypto/secp256k1"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
)

func TestTransactionsAddAndRemoveAValidator(t *testing.T) {
	t.Parallel()
	c := newChain(t, 2)
	first, newcomer := c.members[0], c.add()
	for _, m := range c.members {
		m.nodeConfig.Grace = time.Second
	}
	c.start()
	c.awaitPeers(newcomer, 0, 2)
	c.grow(1, c.members...)

	first.submit(powerTx(newcomer, 25))
	c.awaitPeers(newcomer, 2, 0)
	c.awaitProposal(newcomer)
	for _, m := range c.members {
		entry, _ := m.node.Identity().View().Lookup(newcomer.validator())
		require.EqualValues(t, 25, entry.Weight)
	}

	first.submit(powerTx(newcomer, 0))
	c.awaitPeers(newcomer, 0, 2)
	c.grow(2, c.members...)
	require.Len(t, first.node.Identity().Validators(), 2)
}

func TestRemoteSigners(t *testing.T) {
	t.Parallel()
	c := newChain(t, 3)
	pinned, bound, neither := c.members[0], c.members[1], c.members[2]
	for _, m := range c.members {
		m.useRemoteSigner()
	}
	pinned.adapterConfig.Pins = map[peerstore.Key]peer.ID{pinned.validator(): pinned.id()}
	bound.nodeConfig.Network.Validators = []peerstore.Validator{{Key: pinned.validator(), Peer: pinned.id()}}
	offline, err := peerstore.NewPrivateKey(peerstore.Ed25519, bound.key[:32])
	require.NoError(t, err)
	bound.nodeConfig.Binding, err = peerstore.Bind(offline, chainID, bound.id())
	require.NoError(t, err)
	c.start()

	c.awaitPeers(pinned, 1, 1)
	c.awaitPeers(neither, 0, 2)
	c.grow(3, c.members...) // which takes the votes of all three
	c.await("the advice", func() bool { return strings.Contains(neither.log.String(), "pin that key to "+neither.id().String()) })
}

func TestKey(t *testing.T) {
	for scheme, public := range map[string]crypto.PubKey{
		peerstore.Ed25519:   ed25519.GenPrivKey().PubKey(),
		peerstore.Secp256k1: secp256k1.GenPrivKey().PubKey(),
	} {
		key, err := Key(public)
		require.NoError(t, err)
		require.Equal(t, scheme, key.Scheme())
		require.Equal(t, public.Bytes(), key.Bytes())
	}
	_, err := Key(make(ed25519.PubKey, ed25519.PubKeySize))
	require.Error(t, err)
}
