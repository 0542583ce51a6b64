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
			ranked := rank(slices.Clone(addrs), worked.Equal, time.Unix(int64(count), 0).Add(time.Duration(turn)*silentTimeout))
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
