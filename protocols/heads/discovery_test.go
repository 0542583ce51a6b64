package heads

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	dht "github.com/libp2p/go-libp2p-kad-dht"
	"github.com/libp2p/go-libp2p/core/discovery"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/discovery/routing"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
)

func TestNodesFindEachOtherThroughNodesOffTheTopic(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		withDHT := func(mode dht.ModeOpt) *node {
			n := c.bare(nodeConfig{})
			table, err := dht.New(n.host, dht.Mode(mode), dht.ProtocolPrefix("/test"))
			require.NoError(t, err)
			n.closers = append(n.closers, func() { _ = table.Close() })
			n.cfg.Discovery = routing.NewRoutingDiscovery(table)
			return n
		}
		// As clients the two are in no routing table, so the DHT itself never connects them.
		between, a, b := withDHT(dht.ModeServer), withDHT(dht.ModeClient).join(), withDHT(dht.ModeClient)
		a.announce("a")
		time.Sleep(time.Minute)
		a.connect(between)
		b.connect(between)
		b.join()
		allLearn(t, 3*time.Second, []*node{b}, a.id(), "a")

		c.net.Partition(ips([]*node{a, between}), ips([]*node{b}))
		b.announce("b")
		hosttest.Eventually(t, time.Minute, "the connection ends", func() bool { return len(a.Peers())+len(b.Peers()) == 0 })
		time.Sleep(2 * time.Minute)
		c.net.Heal()
		allLearn(t, lonelySearchPause+discoveryTimeout, []*node{a}, b.id(), "b")
	})
}

// emptyDiscovery counts searches, and finds nobody.
type emptyDiscovery struct{ searches atomic.Int64 }

func (*emptyDiscovery) Advertise(context.Context, string, ...discovery.Option) (time.Duration, error) {
	return time.Hour, nil
}

func (d *emptyDiscovery) FindPeers(context.Context, string, ...discovery.Option) (<-chan peer.AddrInfo, error) {
	d.searches.Add(1)
	none := make(chan peer.AddrInfo)
	close(none)
	return none, nil
}

func TestTopicsSearchLessOnlyWhileEveryNeighbourIsOnThem(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		const topics = 24
		var d emptyDiscovery
		n, other := c.add(nodeConfig{ServiceConfig: ServiceConfig{Discovery: &d}}), c.add(nodeConfig{})
		n.connect(other)
		for i := range topics {
			for _, each := range []*node{other, n} {
				_, err := each.service.Join(fmt.Sprint(i))
				require.NoError(t, err)
			}
		}
		inOnePause := func() int {
			d.searches.Store(0)
			time.Sleep(maxSearchPause)
			return int(d.searches.Load())
		}
		time.Sleep(maxSearchPause) // in which each has its first search
		require.LessOrEqual(t, inOnePause(), int(maxSearchPause/spareSearchGap)+spareSearchBurst)
		n.connect(c.bare(nodeConfig{}))
		require.Greater(t, inOnePause(), topics)
	})
}
