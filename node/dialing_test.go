package node

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/control"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
	"github.com/foggara/foggara/protocols/membership"
)

func TestSilentAddressesDoNotHideOneThatWorks(t *testing.T) {
	for _, silent := range []int{8, 15} {
		simulate(t, 2, func(t *testing.T, w *world) {
			seed, far, near := w.machine(10), w.validator(0), w.validator(1)
			w.bootstrapFrom(seed)
			// libp2p prefers the lower port.
			for i := range silent {
				far.Announce = append(far.Announce, simlink.ListenAddr(simlink.Addr(100+i), 1000))
			}
			far.Announce = append(far.Announce, far.Listen...)
			near.Listen, near.NoDHT = []multiaddr.Multiaddr{}, true
			start(t, seed)
			first := start(t, far)
			time.Sleep(time.Duration(silent) * time.Second)
			awaitMesh(t, 12*time.Second, first, start(t, near))
		})
	}
}

// dials records the addresses that a node dials.
type dials struct {
	mu    sync.Mutex
	addrs []multiaddr.Multiaddr
}

var _ connmgr.ConnectionGater = (*dials)(nil)

func (d *dials) InterceptAddrDial(_ peer.ID, addr multiaddr.Multiaddr) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.addrs = append(d.addrs, addr)
	return true
}

func (d *dials) list() []multiaddr.Multiaddr {
	d.mu.Lock()
	defer d.mu.Unlock()
	return multiaddr.Unique(slices.Clone(d.addrs))
}

func (*dials) InterceptPeerDial(peer.ID) bool                                           { return true }
func (*dials) InterceptAccept(network.ConnMultiaddrs) bool                              { return true }
func (*dials) InterceptSecured(network.Direction, peer.ID, network.ConnMultiaddrs) bool { return true }
func (*dials) InterceptUpgraded(network.Conn) (bool, control.DisconnectReason)          { return true, 0 }

func watchDials(cfg *Config) *dials {
	d := new(dials)
	cfg.Libp2p = append(cfg.Libp2p, libp2p.ConnectionGater(d))
	return d
}

// publicIP is an address on the simulated internet.
func publicIP(i int) netip.Addr { return netip.AddrFrom4([4]byte{203, 0, 113, byte(i + 1)}) }

func isPrivate(addr multiaddr.Multiaddr) bool { return dial.ScopeOf(addr) != dial.Public }

func TestPrivateAddressesStayOffTheInternet(t *testing.T) {
	simulate(t, 3, func(t *testing.T, w *world) {
		seed, outside := w.at(publicIP(0), simlink.Port), w.at(publicIP(1), simlink.Port)
		w.bootstrapFrom(seed)
		outside.Signer, outside.Home = w.keys[0], t.TempDir()
		// One says nothing of its private address, and the other's operator insists.
		quiet, loud := w.validator(1), w.at(publicIP(2), simlink.Port)
		loud.Signer, loud.Announce = w.keys[2], addrs("/ip4/127.0.0.1/udp/1/quic-v1", "/ip4/192.168.0.1/udp/1/quic-v1")
		dialled := watchDials(&outside)
		entry, first, second, third := start(t, seed), start(t, outside), start(t, quiet), start(t, loud)
		time.Sleep(time.Minute)
		vote(t, first, second)
		vote(t, first, third)

		card, _ := first.Identity().View().Lookup(w.keys[1].Key())
		require.Empty(t, card.Addrs)
		require.Empty(t, entry.Host().Peerstore().Addrs(second.ID()))
		require.Equal(t, quiet.Listen[0], second.Addrs()[0][:3], "the operator still sees it")

		// Nor is the stored card dialled after a restart with no bootstrap peer.
		w.crash(third)
		require.NoError(t, first.Close())
		w.network.Bootstrap = nil
		start(t, outside)
		time.Sleep(time.Minute)
		require.NotEmpty(t, dialled.list())
		require.False(t, slices.ContainsFunc(dialled.list(), isPrivate), dialled.list())
	})
}

func TestAnEmptyAnnounceListAnnouncesNothing(t *testing.T) {
	file, err := parseSettings(configName, []byte("announce = []"))
	require.NoError(t, err)
	n := start(t, Config{Network: &Network{Name: "test"}, Listen: loopback(), Announce: file.Announce})
	require.Empty(t, n.Addrs())
	require.Empty(t, n.Host().Addrs())
}

func TestAValidatorThatListensNowhereDialsNoStranger(t *testing.T) {
	simulate(t, 2, func(t *testing.T, w *world) {
		seed, other, hidden := w.machine(10), w.validator(0), w.validator(1)
		w.bootstrapFrom(seed)
		hidden.Listen = []multiaddr.Multiaddr{}
		dialled := watchDials(&hidden)
		nodes := []*Node{start(t, seed), start(t, w.machine(11)), start(t, w.machine(12)), start(t, other), start(t, hidden)}
		for _, n := range nodes {
			_, err := n.Heads().Join("dag")
			require.NoError(t, err)
		}
		time.Sleep(hosttest.Scaled(5*time.Minute, 40*time.Second))
		vote(t, nodes[3], nodes[4])
		require.ElementsMatch(t, slices.Concat(seed.Listen, other.Listen), dialled.list())
	})
}

func TestConnectJudgesTheAddressThatItWasGiven(t *testing.T) {
	simulate(t, 0, func(t *testing.T, w *world) {
		cfg := w.machine(1)
		cfg.Listen = append(cfg.Listen, simlink.ListenAddr(simlink.Addr(1), 5000))
		n, other := start(t, w.machine(0)), start(t, cfg)
		connect := func(addr multiaddr.Multiaddr) error {
			return n.Connect(context.Background(), multiaddr.StringCast(addr.String()+"/p2p/"+other.ID().String()))
		}
		require.ErrorContains(t, connect(n.Host().Addrs()[0]), "this node itself listens there")
		require.NoError(t, connect(cfg.Listen[0]))
		require.NoError(t, connect(cfg.Listen[1]))
		var step *membership.StepError
		require.ErrorAs(t, connect(simlink.ListenAddr(simlink.Addr(1), 9)), &step)
		require.Equal(t, membership.StepDial, step.Step)
		require.ErrorContains(t, step, "connected by another address")
		require.ErrorContains(t, connect(multiaddr.StringCast("/ip4/0.0.0.0/udp/4747/quic-v1")), "nobody can dial it")
		require.True(t, n.Membership().IsMember(other.ID()))
	})
}

func TestTheFirstAddressIsTheOneToPassOn(t *testing.T) {
	want := addrs("/dns4/a.test/udp/1/quic-v1", "/ip4/203.0.113.1/tcp/1", "/ip4/10.0.0.1/udp/1/quic-v1", "/ip4/10.0.0.1/tcp/1", "/ip4/127.0.0.1/udp/1/quic-v1")
	var got []multiaddr.Multiaddr
	for _, addr := range start(t, Config{Network: &Network{Name: "test"}, Listen: loopback(), Announce: want}).Addrs() {
		got = append(got, addr[:len(addr)-1])
	}
	require.Equal(t, want, got)
}
