package heads

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/simlink"
)

// heardByGossip reports whether from's gossip reaches to. from runs no repair path.
func heardByGossip(t *testing.T, from, to *node, publish func([]byte)) bool {
	stamp := time.Now().UnixMilli()
	publish(encode(t, signed(t, from.cfg.key, uint64(stamp), fmt.Sprint(stamp))))
	time.Sleep(meshTime)
	return to.knows(from.id(), fmt.Sprint(stamp))
}

func TestInvalidHeadsCostAPeerItsVoiceForAWhile(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		honest, mock := c.add(nodeConfig{ServiceConfig: noPeriodic}), c.bare(nodeConfig{})
		mock.connect(honest)
		gossip, _ := mock.subscribeRaw()
		publish := func(data []byte) { require.NoError(t, gossip.Publish(t.Context(), data)) }
		forge := func(count int) {
			for range count {
				a := signed(t, mock.cfg.key, uint64(time.Now().UnixNano()), "real")
				a.Heads = headList("forged")
				publish(encode(t, a))
				time.Sleep(time.Millisecond)
			}
			time.Sleep(meshTime)
		}
		time.Sleep(meshTime)
		forge(3)
		require.True(t, heardByGossip(t, mock, honest, publish))

		forge(40)
		require.NoError(t, mock.host.Network().ClosePeer(honest.id()))
		time.Sleep(time.Second)
		mock.connect(honest)
		time.Sleep(meshTime)
		require.False(t, heardByGossip(t, mock, honest, publish))

		time.Sleep(scoreRetention)
		require.True(t, heardByGossip(t, mock, honest, publish))
	})
}

func TestQuietPeersOnOneAddressKeepTheirCredit(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		var scores atomic.Pointer[map[peer.ID]float64]
		inspect := pubsub.WithPeerScoreInspect(func(now map[peer.ID]float64) { scores.Store(&now) }, time.Second)
		picky := WithValidator(func(Announcement) error { return ErrClosed })
		hub := c.add(nodeConfig{pubsub: []pubsub.Option{inspect}, topic: []TopicOption{picky}})
		const peers = 5
		for i := range peers {
			n := c.add(nodeConfig{ip: simlink.Addr(100), libp2p: []libp2p.Option{libp2p.ListenAddrs(simlink.ListenAddr(simlink.Addr(100), 5000+i))}})
			n.connect(hub)
		}
		// Heads that only the hub's own check refuses are nobody's fault either.
		for i := range 10 {
			time.Sleep(meshTime)
			c.nodes[1].announce(fmt.Sprint(i))
		}
		time.Sleep(2 * time.Minute)
		require.Len(t, *scores.Load(), peers)
		for _, score := range *scores.Load() {
			require.EqualValues(t, scoreCredit, score)
		}
	})
}
