package node

import (
	"testing"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
)

func TestConfigMistakes(t *testing.T) {
	network, keys := newNetwork(t, 1)
	key, id := newNodeKey(t)
	bind := func(network string, id peer.ID) *peerstore.Binding {
		b, err := peerstore.Bind(keys[0], network, id)
		require.NoError(t, err)
		return b
	}
	for want, cfg := range map[string]Config{
		"set Config.Network, or Config.Join": {},
		"does not exist; put the network's":  {Home: t.TempDir()},
		"the network has no name":            {Network: &Network{}},
		"only one of Binding, Signer":        {Network: network, Signer: keys[0], Pinned: keys[0].Key()},
		"set Home":                           {Network: network, Control: true},
		"names no peer":                      {Join: loopback()[0]},
		"own peer ID":                        {NodeKey: key, Join: addrs("/ip4/127.0.0.1/tcp/1/p2p/" + id.String())[0]},
		"write /quic-v1 after":               {Network: network, Listen: addrs("/ip4/127.0.0.1/udp/0")},
		"end it in /udp/PORT/quic-v1":        {Network: network, Listen: addrs("/ip4/127.0.0.1/udp/0/webrtc-direct")},
		"pass the key as Config.NodeKey":     {Network: network, Libp2p: []libp2p.Option{libp2p.Identity(key)}},
		`binding is for network "main"`:      {Network: network, NodeKey: key, Binding: bind("main", id)},
		"binding is for another node":        {Network: network, Binding: bind("test", id)},
	} {
		if cfg.Listen == nil {
			cfg.Listen = loopback()
		}
		_, err := New(t.Context(), cfg)
		require.ErrorContains(t, err, want)
	}
}
