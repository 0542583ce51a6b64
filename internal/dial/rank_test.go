package dial

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"
)

func TestEveryAddressGetsItsTurnAndOneThatWorkedGetsEvery(t *testing.T) {
	for count := 1; count <= 64; count++ {
		var addrs []multiaddr.Multiaddr
		for i := range count {
			addrs = append(addrs, silentAddr(i))
		}
		worked, tried := addrs[count-1], map[string]bool{}
		for turn := range count/(parallelDials-1) + 1 {
			ranked := rank(slices.Clone(addrs), worked.Equal, false, time.Unix(int64(count), 0).Add(time.Duration(turn)*silentTimeout))
			require.Len(t, ranked, count)
			slices.SortStableFunc(ranked, func(a, b network.AddrDelay) int { return cmp.Compare(a.Delay, b.Delay) })
			ranked = ranked[:min(count, parallelDials)]
			require.True(t, slices.ContainsFunc(ranked, func(each network.AddrDelay) bool { return each.Addr.Equal(worked) }))
			for _, each := range ranked {
				tried[each.Addr.String()] = true
			}
		}
		require.Len(t, tried, count)
	}
}

func TestAPreferenceForTCPDelaysTheRestOnlyIfThereIsTCP(t *testing.T) {
	tcp, quic := multiaddr.StringCast("/ip4/192.0.2.1/tcp/1"), multiaddr.StringCast("/ip4/192.0.2.1/udp/1/quic-v1")
	circuit := tcp.Encapsulate(AnyCircuit)
	ranked := func(addrs ...multiaddr.Multiaddr) []network.AddrDelay {
		return rank(addrs, quic.Equal, true, time.Now())
	}
	require.Equal(t, []network.AddrDelay{{Addr: tcp}, {Addr: quic, Delay: tcpHeadStart}, {Addr: circuit, Delay: tcpHeadStart + directTime}}, ranked(circuit, quic, tcp))
	require.Equal(t, []network.AddrDelay{{Addr: quic}, {Addr: circuit, Delay: directTime}}, ranked(circuit, quic))
}
