package heads

import (
	"io"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/protocols/heads/internal/pb"
)

func TestSilentStreamsAreBoundedAndExpire(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		n, mock, honest := c.add(nodeConfig{}), c.bare(nodeConfig{}), c.add(nodeConfig{})
		mock.connect(n)
		open := func() network.Stream {
			s, err := mock.host.NewStream(t.Context(), n.id(), repairProtocol)
			require.NoError(t, err)
			_, err = s.Write([]byte{100}) // a length, and then nothing
			require.NoError(t, err)
			return s
		}
		first := open()
		for range maxInboundPerPeer - 1 {
			open()
		}
		time.Sleep(time.Second)
		start := time.Now()
		_, err := io.ReadAll(open())
		require.ErrorIs(t, err, network.ErrReset)
		require.Less(t, time.Since(start), time.Second)

		honest.announce("tip")
		honest.connect(n)
		allLearn(t, time.Second, []*node{n}, honest.id(), "tip")
		_, err = io.ReadAll(first)
		require.ErrorIs(t, err, network.ErrReset)
		time.Sleep(time.Second)
		for range maxInboundPerPeer - 1 {
			open()
		}
		start = time.Now()
		_, err = io.ReadAll(open())
		require.ErrorIs(t, err, network.ErrReset)
		require.GreaterOrEqual(t, time.Since(start), streamTimeout, "every place was freed")
	})
}

// A fuzzed stream reaches the real handler of a node that holds one announcement.
func FuzzRepairStream(f *testing.F) {
	key := hosttest.NodeKey(f)
	held, news := signed(f, key, 1, "held"), signed(f, key, 2, "news")
	var push, exchange scriptedStream
	require.NoError(f, frame.Write(&push.in, &pb.Open{Network: testNetwork, Topic: testTopic}))
	require.NoError(f, frame.Write(&exchange.in, &pb.Open{Network: testNetwork, Topic: testTopic, Digest: make([]byte, 32)}))
	require.NoError(f, writeInventory(&exchange.in, inventory{have: []version{{news.Origin, 2, news.ID()}}, want: []peer.ID{held.Origin}}))
	for _, s := range []*scriptedStream{&push, &exchange} {
		require.NoError(f, frame.Write(&s.in, &pb.Delivery{Announcement: encode(f, news), Ttl: 1}))
		f.Add(s.in.Bytes())
	}
	n := newCluster(f).add(nodeConfig{})
	_, err := n.receive("peer", encode(f, held), 0)
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, data []byte) {
		s := &scriptedStream{}
		s.in.Write(data)
		n.service.handler()(s)
		require.True(t, s.freed)
		for _, a := range n.Latest() {
			require.NoError(t, a.Verify())
		}
	})
}

// Both sides hold more than a stream's window and than one inventory frame.
func TestLargeTablesAreExchangedOverTCP(t *testing.T) {
	const each = inventoryChunk + 20
	var nodes []*node
	for range 2 {
		n := &node{t: t, host: hosttest.New(t)}
		t.Cleanup(n.stop)
		var err error
		n.pubsub, err = NewPubSub(t.Context(), n.host)
		require.NoError(t, err)
		nodes = append(nodes, n.join())
		for range each {
			_, err := n.receive("peer", encode(t, signed(t, hosttest.NodeKey(t), 1, numbered(4, MaxHeadSize)...)), 0)
			require.NoError(t, err)
		}
	}
	nodes[0].connect(nodes[1])
	hosttest.Eventually(t, time.Minute, "both hold all", func() bool {
		return nodes[0].Stats().Origins == 2*each && nodes[1].Stats().Origins == 2*each
	})
	require.Equal(t, nodes[0].Latest(), nodes[1].Latest())
}

func TestIdlePeerHoldsNoRepairStream(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		nodes := c.line(2, nodeConfig{ServiceConfig: noPeriodic})
		nodes[0].announce("tip")
		time.Sleep(meshTime)
		for _, n := range nodes {
			require.Len(t, n.Peers(), 1)
			for _, s := range n.host.Network().Conns()[0].GetStreams() {
				require.NotEqual(t, repairProtocol, s.Protocol())
			}
			n.mu.Lock()
			links := len(n.repair.work)
			n.mu.Unlock()
			require.Zero(t, links)
		}
	})
}
