package secret

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/transport"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/multiformats/go-multistream"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
)

const latency = 50 * time.Millisecond

// simulate gives test a way to start hosts in virtual time. A nil Guard makes a plain one.
func simulate(t *testing.T, test func(t *testing.T, start func(*Guard) host.Host)) {
	synctest.Test(t, func(t *testing.T) {
		links, started := simlink.New(simlink.Config{Link: simlink.Link{Latency: latency}}), 0
		t.Cleanup(func() { require.NoError(t, links.Close()) })
		test(t, func(g *Guard) host.Host {
			started++
			h, err := links.NewHost(simlink.Addr(started), g.Option)
			require.NoError(t, err)
			t.Cleanup(func() { _ = h.Close() })
			return h
		})
	})
}

// silent makes a connection on which nothing is sent.
func silent(t *testing.T, from, to host.Host) transport.CapableConn {
	c, err := from.Network().(*swarm.Swarm).TransportForDialing(to.Addrs()[0]).Dial(t.Context(), to.Addrs()[0], to.ID())
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func TestTheProofCostsOneRoundTrip(t *testing.T) {
	simulate(t, func(t *testing.T, start func(*Guard) host.Host) {
		took := func(from, to host.Host) time.Duration {
			began := time.Now()
			_, err := dialAt(t.Context(), from, to.ID(), to.Addrs()[0])
			require.NoError(t, err)
			return time.Since(began)
		}
		keys := []Key{New()}
		require.InDelta(t, 2*latency, took(start(NewGuard(keys)), start(NewGuard(keys)))-took(start(nil), start(nil)), float64(latency/2))
	})
}

func TestSilentConnectionsAreFewAndShortLivedAndKeepNoMemberOut(t *testing.T) {
	simulate(t, func(t *testing.T, start func(*Guard) host.Host) {
		const room = 4
		keys := []Key{New()}
		guard := NewGuard(keys)
		guard.unproven.Resize(room)
		member, outsider := start(guard), start(nil)
		var conns []transport.CapableConn
		for range 3 * room {
			conns = append(conns, silent(t, outsider, member))
		}
		open := func() int {
			time.Sleep(4 * latency)
			return len(slices.DeleteFunc(slices.Clone(conns), transport.CapableConn.IsClosed))
		}
		require.Equal(t, room, open())
		hosttest.Connect(t, start(NewGuard(keys)), member)

		time.Sleep(proofTimeout)
		require.Zero(t, open())
		require.Zero(t, guard.unproven.Len())
		require.Equal(t, map[string]uint64{"missing": 0, "wrong": 0, "crowded": 2*room + 1, "slow": room - 1}, guard.Refusals())
		_, err := conns[len(conns)-1].AcceptStream()
		require.Equal(t, ErrNeeded, Explain(err))
	})
}

func TestAProofIsUselessToAnotherPeer(t *testing.T) {
	simulate(t, func(t *testing.T, start func(*Guard) host.Host) {
		keys := []Key{New()}
		member, first, second := start(NewGuard(keys)), start(nil), start(nil)
		present := func(from host.Host) error {
			s, err := silent(t, from, member).OpenStream(t.Context())
			require.NoError(t, err)
			peers, lazy := ends{first.ID(), member.ID()}, multistream.NewMSSelect(s, protocolID)
			require.NoError(t, peers.write(lazy, keys, dialer))
			_, err = peers.read(lazy, keys, listener)
			return Explain(err)
		}
		require.NoError(t, present(first))
		require.Equal(t, ErrWrong, present(second))
	})
}

func TestDroppingASecretClosesOnlyWhatRestedOnIt(t *testing.T) {
	simulate(t, func(t *testing.T, start func(*Guard) host.Host) {
		old, next := New(), New()
		guard := NewGuard([]Key{old, next})
		member, behind, ready := start(guard), start(NewGuard([]Key{old})), start(NewGuard([]Key{old, next}))
		hosttest.Connect(t, behind, member)
		hosttest.Connect(t, ready, member)
		require.Equal(t, map[string]int{old.ID(): 2, next.ID(): 1}, guard.Connections())

		guard.SetKeys([]Key{next})
		time.Sleep(time.Second)
		require.Equal(t, network.Connected, ready.Network().Connectedness(member.ID()))
		require.Equal(t, network.NotConnected, behind.Network().Connectedness(member.ID()))
		_, err := dialAt(context.Background(), behind, member.ID(), member.Addrs()[0])
		require.ErrorIs(t, err, ErrWrong)
	})
}

func TestADialThatIsCalledOffBlamesNoSecret(t *testing.T) {
	simulate(t, func(t *testing.T, start func(*Guard) host.Host) {
		keys := []Key{New()}
		from, to := start(NewGuard(keys)), start(NewGuard(keys))
		admitted := make(chan network.Conn, 1)
		ctx, cancel := context.WithCancel(t.Context())
		to.Network().Notify(&network.NotifyBundle{ConnectedF: func(_ network.Network, c network.Conn) {
			cancel()
			admitted <- c
		}})
		_, err := dialAt(ctx, from, to.ID(), to.Addrs()[0])
		require.ErrorIs(t, err, context.Canceled)
		err = ask(t.Context(), <-admitted, "/app")
		require.Error(t, err)
		require.NotErrorIs(t, Explain(err), ErrRefused)
	})
}
