package limits

import (
	"testing"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/stretchr/testify/require"
)

func TestEachProtocolHasItsOwnStreams(t *testing.T) {
	m := newManager(t)
	const id = peer.ID("peer")
	var held []network.StreamManagementScope
	open := func(p protocol.ID) (count int) {
		for ; ; count++ {
			s, err := m.OpenStream(id, network.DirInbound)
			require.NoError(t, err)
			if err := s.SetProtocol(p); err != nil {
				require.ErrorIs(t, err, network.ErrResourceLimitExceeded)
				s.Done()
				return count
			}
			held = append(held, s)
		}
	}
	require.Equal(t, TrustedStreams, open("/foggara/log/1"))
	require.Equal(t, StrangerStreams, open("/app"))
	require.Equal(t, builtinStreams, open("/ipfs/ping/1.0.0"))
	m.SetTrusted([]peer.AddrInfo{{ID: id}}, 1)
	require.Equal(t, TrustedStreams-StrangerStreams, open("/app"))
	for _, s := range held {
		require.Error(t, s.SetProtocol("/foggara/other"))
		s.Done()
		s.Done()
		require.Error(t, s.SetProtocol("/foggara/other"))
	}
	require.Empty(t, m.streams.open)
}
