package membership

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/multiformats/go-multiaddr"
	madns "github.com/multiformats/go-multiaddr-dns"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/peerstore"
)

const patience = 30 * time.Second

func TestNodesOfOneNetworkAreMembersWhileConnected(t *testing.T) {
	onEachTransport(t, func(t *testing.T, newHost func(...libp2p.Option) host.Host) {
		keys, set := newKeys(t, peerstore.Ed25519, 2)
		a, b := start(t, newHost(), options{set: set, signer: keys[0]}), start(t, newHost(), options{set: set, signer: keys[1]})
		a.connect(b, b)
		require.Equal(t, []peer.ID{b.host.ID()}, a.Members())
		require.True(t, b.IsMember(a.host.ID()))
		a.learns(patience, keys[1], b)
		b.learns(patience, keys[0], a)

		require.NoError(t, a.host.Network().ClosePeer(b.host.ID()))
		hosttest.Eventually(t, patience, "both forget", func() bool { return len(a.Members())+len(b.Members()) == 0 })

		hosttest.Connect(t, b.host, a.host)
		hosttest.Eventually(t, patience, "any connection is checked", func() bool { return a.IsMember(b.host.ID()) && b.IsMember(a.host.ID()) })

		require.NoError(t, a.Close())
		_, err := a.Connect(t.Context(), addrOf(b.host))
		require.ErrorIs(t, err, ErrClosed)
		require.Empty(t, a.Members())
	})
}

func TestConnectNamesTheStepThatFailed(t *testing.T) {
	onEachTransport(t, func(t *testing.T, newHost func(...libp2p.Option) host.Host) {
		names := &madns.MockResolver{IP: map[string][]net.IPAddr{"node.test": {{IP: net.IPv4(127, 0, 0, 1)}}}}
		resolver, err := madns.NewResolver(madns.WithDefaultResolver(names))
		require.NoError(t, err)
		a := start(t, newHost(libp2p.MultiaddrResolver(swarm.ResolverFromMaDNS{Resolver: resolver})), options{})
		b, plain := start(t, newHost(), options{}), newHost()
		at := b.host.Addrs()[0].String()
		named := func(name string) string { return strings.Replace(at, "/ip4/127.0.0.1", "/dns4/"+name, 1) }
		connect := func(format string, args ...any) error {
			_, err := a.Connect(t.Context(), multiaddr.StringCast(fmt.Sprintf(format, args...)))
			return err
		}
		requireStep(t, connect("%s", at), StepAddress, "/p2p/")
		requireStep(t, connect("%s/p2p/%s", named("typo.test"), b.host.ID()), StepResolve, "typo.test")
		requireStep(t, connect("%s/p2p/%s", at, newHost().ID()), StepPeerID, b.host.ID().String())
		requireStep(t, connect("%s/p2p/%s", at, a.host.ID()), StepPeerID, "own peer ID")
		requireStep(t, connect("/ip4/127.0.0.1/udp/1/p2p/%s", newHost().ID()), StepDial, "no transport")
		requireStep(t, connect("%s", addrOf(plain)), StepNetwork, "not a Foggara node")
		require.NoError(t, connect("%s/p2p/%s", named("node.test"), b.host.ID()))
	})
}

func TestConnectGivesUpOnSilenceAndIgnoresTheBackoff(t *testing.T) {
	simulate(t, func(t *testing.T, net *sim) {
		a, b := net.node(options{}), net.node(options{})
		net.Isolate(net.lastIP())
		_, err := a.Connect(t.Context(), addrOf(b.host))
		requireStep(t, err, StepDial, "firewall")
		net.Heal()
		a.connect(b)

		mute := net.host()
		mute.SetStreamHandler(helloProtocol, func(network.Stream) {})
		_, err = a.Connect(t.Context(), addrOf(mute))
		requireStep(t, err, StepNetwork, "no answer")
		require.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestCrossedConnectsBothSucceed(t *testing.T) {
	simulate(t, func(t *testing.T, net *sim) {
		a, b := net.node(options{}), net.node(options{})
		var wg sync.WaitGroup
		errs := make([]error, 8)
		for i := range errs {
			from, to := a, b
			if i%2 == 1 {
				from, to = b, a
			}
			wg.Go(func() { _, errs[i] = from.Connect(t.Context(), addrOf(to.host)) })
		}
		wg.Wait()
		require.NoError(t, errors.Join(errs...))
		require.Len(t, a.Members(), 1)
		require.Empty(t, a.waiters)
	})
}
