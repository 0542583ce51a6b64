package simlink_test

import (
	"sync"
	"testing"
	"testing/synctest"

	"github.com/libp2p/go-libp2p"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/simlink"
)

func TestHostsStartConcurrentlyAndShareAnAddress(t *testing.T) {
	simulate(t, simlink.Config{}, func(t *testing.T, n *simlink.Net) {
		hub := newHost(t, n, a)
		var wg sync.WaitGroup
		for i := range 6 {
			wg.Go(func() {
				ip := simlink.Addr(1 + i/2)
				assert.NoError(t, connect(newHost(t, n, ip, libp2p.ListenAddrs(simlink.ListenAddr(ip, 5000+i))), hub))
			})
		}
		wg.Wait()
		synctest.Wait()
		require.Len(t, hub.Network().Peers(), 6)
	})
}
