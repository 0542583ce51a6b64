package node

import (
	"io/fs"
	"testing"

	"github.com/stretchr/testify/require"
)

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
