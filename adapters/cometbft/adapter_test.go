package cometbft

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/shaper"
	"github.com/foggara/foggara/protocols/broadcast"
)

func TestAValidatorRestarts(t *testing.T) {
	t.Parallel()
	c := newChain(t, 4)
	last, others := c.members[3], c.members[:3]
	last.nodeConfig.Home = t.TempDir()
	c.start()
	defer c.stopAll()
	c.awaitPeers(last, 3, 0)
	c.grow(2, c.members...)

	last.stop()
	c.grow(3, others...)
	last.start(others...)
	c.awaitPeers(last, 3, 0)
	c.awaitProposal(last)
	c.grow(1, c.members...)
}

func TestAPartitionHaltsTheChainUntilItHeals(t *testing.T) {
	t.Parallel()
	c := newChain(t, 4)
	open := shaper.Config{Queue: 1 << 20}
	within, between := shaper.NewLink(open), shaper.NewLink(open)
	t.Cleanup(within.Close)
	t.Cleanup(between.Close)
	for _, m := range c.members {
		m.nodeConfig.Broadcast.Timeout = 3 * time.Second
	}
	c.startProxied(overTCP, func(from, to int) shaper.Path {
		if from/2 == to/2 {
			return shaper.Path{Forward: within, Back: within}
		}
		return shaper.Path{Forward: between, Back: between}
	})
	defer c.stopAll()
	c.awaitPeers(c.members[0], 3, 0)
	c.grow(2, c.members...)

	between.Set(shaper.Config{Rate: 1, Queue: 1})
	var height int64
	for _, m := range c.members {
		height = max(height, m.comet.BlockStore().Height())
	}
	for _, m := range c.members {
		c.await("the other side's peers to go", func() bool { return m.adapter.Stats().ChannelPeers <= 1 })
		require.LessOrEqual(t, m.height(), height+1, "only a block that was being decided may be committed")
	}

	between.Set(open)
	c.awaitPeers(c.members[0], 3, 0)
	c.grow(3, c.members...)
}

func TestAttachingAgain(t *testing.T) {
	t.Parallel()
	c := newChain(t, 2).start()
	m := c.members[0]
	c.awaitPeers(m, 1, 0)

	_, err := Attach(m.node, m.comet, Config{})
	require.ErrorIs(t, err, broadcast.ErrChannelExists)
	_, err = Attach(m.node, m.comet, Config{HoldOff: -1})
	require.ErrorContains(t, err, "negative")
	c.grow(2, c.members...)

	require.NoError(t, m.adapter.Close())
	require.Zero(t, m.comet.Switch().Peers().Size())
	require.Empty(t, m.node.Broadcaster().Channels())
	m.attach()
	c.grow(3, c.members...)
}

func TestStockPeersWorkBesideFoggara(t *testing.T) {
	t.Parallel()
	c := newChain(t, 2)
	first, second := c.members[0], c.members[1]
	listen := fmt.Sprint("127.0.0.1:", freePort(t, overTCP))
	first.cometConfig.P2P.ListenAddress = "tcp://" + listen
	second.cometConfig.P2P.PersistentPeers = fmt.Sprint(nodeID(first.id()), "@", listen)
	first.start()
	second.start()
	c.grow(2, first, second)

	require.NoError(t, second.node.Connect(t.Context(), first.node.Addrs()[0]))
	c.awaitPeers(first, 1, 0)
	c.awaitPeers(second, 1, 0)

	stock := c.add()
	stock.cometConfig.P2P.PersistentPeers, stock.cometConfig.P2P.PexReactor = second.cometConfig.P2P.PersistentPeers, false
	stock.startComet()
	c.grow(3, first, second, stock)
	require.IsType(t, &remote{}, first.peer(second))

	env, err := first.comet.ConfigureRPC()
	require.NoError(t, err)
	info, err := env.NetInfo(nil)
	require.NoError(t, err)
	require.Equal(t, 2, info.NPeers)
	_, err = env.DumpConsensusState(nil)
	require.NoError(t, err)
}
