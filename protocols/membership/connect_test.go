package membership

import (
	"bytes"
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

func onEachTransport(t *testing.T, f func(*testing.T, func(...libp2p.Option) host.Host)) {
	for name, newHost := range map[string]func(testing.TB, ...libp2p.Option) host.Host{"tcp": hosttest.New, "quic": hosttest.NewQUIC} {
		t.Run(name, func(t *testing.T) { f(t, func(opts ...libp2p.Option) host.Host { return newHost(t, opts...) }) })
	}
}

func requireStep(t *testing.T, err error, step Step, cause string) {
	t.Helper()
	var failure *StepError
	require.ErrorAs(t, err, &failure)
	require.Equal(t, step, failure.Step, err)
	require.ErrorContains(t, err, cause)
	require.NotContains(t, err.Error(), "\n")
}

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

func TestAPeerThatStartsLateIsNotCutOff(t *testing.T) {
	simulate(t, func(t *testing.T, net *sim) {
		a, dialled, dialling := net.node(options{}), net.host(), net.host()
		hosttest.Connect(t, a.host, dialled)
		hosttest.Connect(t, dialling, a.host)
		time.Sleep(5 * time.Minute)
		require.Len(t, a.host.Network().Conns(), 2)
		require.Empty(t, a.Members())

		start(t, dialled, options{})
		start(t, dialling, options{})
		hosttest.Eventually(t, time.Second, "both are members", func() bool { return len(a.Members()) == 2 })
	})
}

func TestAFailedHelloIsTriedAgain(t *testing.T) {
	simulate(t, func(t *testing.T, net *sim) {
		a, b := net.node(options{}), net.node(options{})
		b.host.SetStreamHandler(helloProtocol, func(s network.Stream) {
			b.host.SetStreamHandler(helloProtocol, b.handler(helloStreams, b.answerHello))
			_ = s.ResetWithError(network.StreamResourceLimitExceeded)
		})
		a.connect(b)
	})
}

func TestJoiningByOneAddress(t *testing.T) {
	onEachTransport(t, func(t *testing.T, newHost func(...libp2p.Option) host.Host) {
		description := bytes.Repeat([]byte("# a large validator set\n"), 100_000)
		keys, set := newKeys(t, peerstore.Ed25519, 1)
		seed, joiner := start(t, newHost(), options{set: set, signer: keys[0], config: Config{Description: description}}), newHost()
		got, err := Fetch(t.Context(), joiner, addrOf(seed.host))
		require.NoError(t, err)
		require.Equal(t, description, got)
		start(t, joiner, options{set: set}).learns(patience, keys[0], seed)

		_, err = Fetch(t.Context(), newHost(), addrOf(joiner))
		require.ErrorIs(t, err, ErrNoDescription)
		_, err = Fetch(t.Context(), newHost(), addrOf(newHost()))
		requireStep(t, err, StepFetch, "not a Foggara node")
	})
}

func TestNewRefusesAnotherNodesStore(t *testing.T) {
	_, err := New(hosttest.New(t), openStore(t, hosttest.New(t), options{}), Config{})
	require.ErrorContains(t, err, "the same key")
}
