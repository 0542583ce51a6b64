package limits

import (
	"fmt"
	"testing"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"
)

func TestAPeersShareFollowsTheSet(t *testing.T) {
	m := newManager(t)
	open := func(p peer.ID) (n int) {
		for ; ; n++ {
			if _, err := m.OpenStream(p, network.DirInbound); err != nil {
				return n
			}
		}
	}
	for i := range 300 {
		require.Equal(t, strangerTotalStreams, open(peer.ID(fmt.Sprint(i))))
	}
	m.SetTrusted([]peer.AddrInfo{{ID: "7"}}, 1)
	require.Equal(t, trustedTotalStreams-strangerTotalStreams, open("7"))
	require.EqualValues(t, 301, m.Stats().RefusedStreams)
}
