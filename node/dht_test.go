package node

import (
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
)

func TestNodesOnATopicFindEachOtherThroughTheDHT(t *testing.T) {
	simulate(t, 0, func(t *testing.T, w *world) {
		seed := w.machine(0)
		w.bootstrapFrom(seed)
		start(t, seed)
		for i := range 4 {
			start(t, w.machine(3+i))
		}
		a := start(t, w.machine(1))
		topic, err := a.Heads().Join("dag")
		require.NoError(t, err)
		require.NoError(t, topic.Announce([]byte("head")))
		time.Sleep(time.Minute)

		// In so small a network all would meet anyway. So b cannot be dialled, and
		// cannot reach a until it has finished exploring.
		w.links.Cut(simlink.Addr(1), simlink.Addr(2))
		cfg := w.machine(2)
		cfg.Listen = []multiaddr.Multiaddr{}
		b := start(t, cfg)
		time.Sleep(time.Minute) // the DHT explores again after two
		w.links.Heal()
		time.Sleep(10 * time.Second)
		require.False(t, b.Membership().IsMember(a.ID()))

		topic, err = b.Heads().Join("dag")
		require.NoError(t, err)
		hosttest.Eventually(t, 2*time.Second, "the head is heard", func() bool { return len(topic.Holders([]byte("head"))) == 1 })
	})
}

func TestWithoutTheDHTAStarStaysAStar(t *testing.T) {
	simulate(t, 0, func(t *testing.T, w *world) {
		configs := []Config{w.machine(0), w.machine(1), w.machine(2)}
		w.bootstrapFrom(configs[0])
		var nodes []*Node
		for _, cfg := range configs {
			cfg.NoDHT = true
			nodes = append(nodes, start(t, cfg))
		}
		time.Sleep(5 * time.Minute)
		require.Len(t, nodes[0].Membership().Members(), 2)
		require.Equal(t, []peer.ID{nodes[0].ID()}, nodes[1].Host().Network().Peers())
	})
}
