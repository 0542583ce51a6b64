package membership

import (
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/membership/internal/pb"
)

func TestOtherNetworksAreRefusedAndBothSayWhy(t *testing.T) {
	onEachTransport(t, func(t *testing.T, newHost func(...libp2p.Option) host.Host) {
		keys, set := newKeys(t, peerstore.Ed25519, 1)
		a := start(t, newHost(), options{set: set})
		b := start(t, newHost(), options{network: "main\x1b[2J", set: set, signer: keys[0]})
		_, err := b.Connect(t.Context(), addrOf(a.host))
		requireStep(t, err, StepNetwork, `is on "test", this node is on "main`)
		require.ErrorIs(t, err, ErrOtherNetwork)
		require.ErrorIs(t, b.Refusal(a.host.ID()), ErrOtherNetwork)
		require.ErrorContains(t, a.Refusal(b.host.ID()), `is on "main\x1b[2J", this node is on "test"`)
		require.Contains(t, a.Warnings()[0], b.host.ID().String())
		hosttest.Eventually(t, patience, "the connection ends", func() bool { return len(a.host.Network().Conns())+len(b.host.Network().Conns()) == 0 })
		require.Empty(t, a.Members())
		require.Equal(t, peerstore.Unknown, a.entry(keys[0]).State)
		require.Contains(t, a.entry(keys[0]).Reason, "another network")

		require.NoError(t, b.Close())
		start(t, b.host, options{}).connect(a)
		require.NoError(t, a.Refusal(b.host.ID()))
		require.Empty(t, a.Warnings())
	})
}

func TestAClientNeedsOnlyTheNetworksName(t *testing.T) {
	simulate(t, func(t *testing.T, net *sim) {
		keys, set := newKeys(t, peerstore.Ed25519, 1)
		n, client := net.node(options{set: set, signer: keys[0]}), net.host()
		var reply pb.Hello
		require.NoError(t, frame.Read(send(t, client, n, helloProtocol, &pb.Hello{Network: testNetwork}), &reply, maxHelloSize))
		require.Equal(t, testNetwork, reply.Network)
		require.Equal(t, n.store.OwnCard(), reply.Card)

		// It serves neither of the streams that this makes the node open.
		require.NoError(t, n.store.SetValidators(nil))
		n.store.SetAddrs(nil)
		time.Sleep(5 * time.Minute)
		require.True(t, n.IsMember(client.ID()))
		requireIdle(t, n)
	})
}
