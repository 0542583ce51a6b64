package node

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/cascade"
	"github.com/foggara/foggara/protocols/direct"
)

var sentrySet = flag.Int("sentry-set", 8, "the size of the set that one sentry is to carry")

func addrOf(t testing.TB, cfg Config) multiaddr.Multiaddr {
	return multiaddr.StringCast(fmt.Sprint(cfg.Listen[0], "/p2p/", idOf(t, cfg)))
}

// hide gives a node sentries on those machines, and returns their Configs.
func (w *world) hide(cfg *Config, machines ...int) (sentries []Config) {
	for _, i := range machines {
		sentry := w.machine(i)
		sentry.Serve = []peer.ID{idOf(w.t, *cfg)}
		sentries, cfg.Sentries = append(sentries, sentry), append(cfg.Sentries, addrOf(w.t, sentry))
	}
	return sentries
}

func startAll(t testing.TB, configs ...Config) (nodes []*Node) {
	for _, cfg := range configs {
		nodes = append(nodes, start(t, cfg))
	}
	return nodes
}

// relayOf returns the relay next to from on its peering with to, or "" for a direct one.
func relayOf(t testing.TB, from, to *Node) peer.ID {
	t.Helper()
	conn := from.Broadcaster().Conn(to.Identity().View().Self().Key)
	require.NotNil(t, conn)
	if relays := dial.Relays([]multiaddr.Multiaddr{conn.RemoteMultiaddr()}); len(relays) > 0 {
		return relays[0].ID
	}
	return ""
}

func TestEverythingWorksBetweenHiddenValidators(t *testing.T) {
	simulate(t, 3, func(t *testing.T, w *world) {
		open, first, second, follower := w.validator(0), w.validator(1), w.validator(2), w.machine(3)
		w.bootstrapFrom(open)
		w.network.Logs = []cascade.LogConfig{{Name: "blocks", Writers: []peer.ID{idOf(t, first)}}}
		sentries := slices.Concat(w.hide(&first, 10, 11), w.hide(&second, 12, 13))
		for i := range sentries {
			sentries[i].NoFollow = true
		}
		open.NoFollow = true
		dialled := watchDials(&first)
		others := startAll(t, append(sentries, follower, open)...)
		a, b := start(t, first), start(t, second)
		awaitMesh(t, 10*time.Second, others[5], a, b)
		vote(t, a, b)
		vote(t, b, others[5])
		vote(t, others[5], a)

		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		block := []byte(strings.Repeat("block", hosttest.Scaled(400_000, 40_000)))
		got := make(chan []byte, 1)
		go func() { m, _ := b.Coded().Receive(ctx); got <- m.Payload }()
		_, err := a.Coded().Broadcast(ctx, block)
		require.NoError(t, err)
		require.Equal(t, block, <-got)

		require.NoError(t, b.Direct().Handle("echo", func(_ context.Context, r direct.Request) ([]byte, error) { return r.Payload, nil }))
		reply, err := a.Direct().Request(ctx, w.keys[2].Key(), "echo", []byte("ping"))
		require.NoError(t, err)
		require.Equal(t, "ping", string(reply))
		listener, err := a.Direct().Listen("stream")
		require.NoError(t, err)
		go func() {
			if c, err := listener.Accept(); err == nil {
				_, _ = c.Write([]byte("hello"))
				_ = c.Close()
			}
		}()
		stream, err := b.Direct().Dial(ctx, w.keys[1].Key(), "stream")
		require.NoError(t, err)
		reply, err = io.ReadAll(stream)
		require.NoError(t, err)
		require.Equal(t, "hello", string(reply))
		require.NoError(t, stream.Close())

		written, err := a.Logs().Log("blocks")
		require.NoError(t, err)
		bookmark, err := written.Append(ctx, []byte("one"))
		require.NoError(t, err)
		topic, err := a.Heads().Join("dag")
		require.NoError(t, err)
		require.NoError(t, topic.Announce([]byte("head")))
		for _, n := range []*Node{b, others[4]} {
			followed, err := n.Logs().Log("blocks")
			require.NoError(t, err)
			require.NoError(t, followed.Wait(ctx, bookmark))
			topic, err := n.Heads().Join("dag")
			require.NoError(t, err)
			hosttest.Eventually(t, 30*time.Second, "the head is heard", func() bool { return len(topic.Holders([]byte("head"))) == 1 })
		}

		require.ElementsMatch(t, slices.Concat(sentries[0].Listen, sentries[1].Listen, []multiaddr.Multiaddr{dial.AnyCircuit}), dialled.list())
		for _, n := range append(others, b) {
			entry, _ := n.Identity().View().LookupPeer(a.ID())
			require.NotEmpty(t, entry.Addrs)
			require.NotContains(t, fmt.Sprint(entry.Addrs, n.Host().Peerstore().Addrs(a.ID())), "/"+simlink.Addr(1).String()+"/")
		}
		require.Empty(t, slices.Concat(a.Warnings(), b.Warnings()))
	})
}

func TestPeeringsMoveWhenASentryHangs(t *testing.T) {
	simulate(t, 3, func(t *testing.T, w *world) {
		open, first, second := w.validator(0), w.validator(1), w.validator(2)
		w.bootstrapFrom(open)
		sentries := startAll(t, slices.Concat(w.hide(&first, 10, 11), w.hide(&second, 12, 13))...)
		nodes := startAll(t, open, first, second)
		awaitMesh(t, 10*time.Second, nodes...)
		for _, round := range hosttest.Scaled([]int{0, 1, 2, 3}, []int{3}) {
			time.Sleep(time.Duration(10_000+round*270) * time.Millisecond)
			// The one that a peering runs through, and in the last rounds at both ends at once.
			used := []peer.ID{relayOf(t, nodes[1], nodes[2*(round%2)]), relayOf(t, nodes[2], nodes[1])}[:1+round/2]
			for i, sentry := range sentries {
				if slices.Contains(used, sentry.ID()) {
					w.links.Isolate(simlink.Addr(10 + i))
				}
			}
			time.Sleep(10 * time.Second)
			for _, from := range nodes {
				for _, to := range nodes {
					if from != to {
						require.Less(t, vote(t, from, to), time.Second)
					}
				}
			}
			require.Contains(t, strings.Join(nodes[1].Warnings(), "\n"), "only one sentry is left")
			w.links.Heal()
			hosttest.Eventually(t, 15*time.Second, "the warnings go", func() bool { return len(nodes[1].Warnings())+len(nodes[2].Warnings()) == 0 })
		}
	})
}

func TestASentryServesOnlyItsListAndReachesOnlyMembers(t *testing.T) {
	simulate(t, 2, func(t *testing.T, w *world) {
		listed, unlisted, foreign := w.validator(0), w.validator(1), w.machine(2)
		sentry := w.hide(&listed, 10)[0]
		unlisted.Sentries, foreign.Network = listed.Sentries, &Network{Name: "other"}
		nodes := startAll(t, sentry, listed, unlisted, foreign)
		plain, err := w.links.NewHost(simlink.Addr(3))
		require.NoError(t, err)
		defer plain.Close()
		time.Sleep(10 * time.Second)
		require.Contains(t, strings.Join(nodes[2].Warnings(), "\n"), "add "+nodes[2].ID().String()+" to serve")
		require.Equal(t, 1, nodes[0].relay.Stats().Served)

		// The sentry knows where both are, and is even connected to one.
		hosttest.Connect(t, plain, nodes[0].Host())
		nodes[0].Host().Peerstore().AddAddrs(nodes[3].ID(), foreign.Listen, time.Hour)
		for _, addr := range []multiaddr.Multiaddr{addrOf(t, foreign), multiaddr.StringCast(fmt.Sprint(plain.Addrs()[0], "/p2p/", plain.ID()))} {
			require.ErrorContains(t, nodes[1].Connect(t.Context(), addr), "the relay cannot reach it")
		}
		require.Equal(t, []peer.ID{nodes[0].ID()}, nodes[1].Host().Network().Peers())

		nodes[0].relay.SetRules([]peer.ID{nodes[1].ID(), nodes[2].ID()}, true)
		awaitMesh(t, 10*time.Second, nodes[1], nodes[2])
		nodes[0].relay.SetRules([]peer.ID{nodes[2].ID()}, true)
		hosttest.Eventually(t, 2*time.Second, "the peering ends", func() bool { return !nodes[1].Broadcaster().IsValidatorReachable(w.keys[1].Key()) })
	})
}

func TestOneSentryCarriesTheWholeSet(t *testing.T) {
	simulate(t, *sentrySet, func(t *testing.T, w *world) {
		hidden := w.validator(0)
		sentry := w.hide(&hidden, *sentrySet)[0]
		hidden.NoDHT, sentry.NoDHT = true, true
		start(t, sentry)
		n := start(t, hidden)
		for i := 1; i < *sentrySet; i++ {
			// Each knows only the hidden one, or they would make a mesh.
			cfg := w.validator(i)
			cfg.Network = &Network{Name: w.network.Name, Validators: []peerstore.Validator{w.network.Validators[0], w.network.Validators[i]}}
			cfg.Join, cfg.NoDHT = addrOf(t, sentry), true
			start(t, cfg)
		}
		hosttest.Eventually(t, time.Minute, "it reaches all", func() bool {
			return n.Broadcaster().ReachableValidatorCount(n.Broadcaster().Targets()) == *sentrySet-1
		})
	})
}

// behindNAT returns a validator that does not know its address, and hears only
// from where it has sent to.
func (w *world) behindNAT(i int) Config {
	cfg, inside := w.validator(i), netip.AddrFrom4([4]byte{192, 168, byte(i), 2})
	cfg.Listen = []multiaddr.Multiaddr{simlink.ListenAddr(inside, simlink.Port)}
	cfg.Libp2p = []libp2p.Option{w.links.NATOption(simlink.Addr(i), inside)}
	return cfg
}

func TestValidatorsBehindNATMeetThroughAMemberAndThenDirectly(t *testing.T) {
	simulate(t, 2, func(t *testing.T, w *world) {
		seed := w.machine(10)
		w.bootstrapFrom(seed)
		// At first the NATs let no punch through.
		w.links.Partition([]netip.Addr{simlink.Addr(0)}, []netip.Addr{simlink.Addr(1)})
		nodes := startAll(t, seed, w.behindNAT(0), w.behindNAT(1))
		a, b := nodes[1], nodes[2]
		awaitMesh(t, 15*time.Second, a, b)
		time.Sleep(20 * time.Second)
		require.Equal(t, nodes[0].ID(), relayOf(t, a, b))
		vote(t, a, b)

		w.links.Heal()
		time.Sleep(30 * time.Second)
		require.Empty(t, relayOf(t, a, b))
		w.crash(nodes[0])
		time.Sleep(30 * time.Second)
		vote(t, b, a)
	})
}

func TestAMemberRelaysOnlyForValidatorsAndMayOptOut(t *testing.T) {
	simulate(t, 2, func(t *testing.T, w *world) {
		willing, unwilling, stranger := w.machine(10), w.machine(11), w.behindNAT(1)
		unwilling.NoRelay = true
		w.network.Bootstrap = []multiaddr.Multiaddr{addrOf(t, willing), addrOf(t, unwilling)}
		w.network.Validators = w.network.Validators[:1]
		// It takes itself for a validator.
		stranger.Network = &Network{Name: w.network.Name, Bootstrap: w.network.Bootstrap, Validators: []peerstore.Validator{{Key: w.keys[1].Key()}}}
		nodes := startAll(t, willing, unwilling, w.behindNAT(0), stranger)
		time.Sleep(time.Minute)
		require.Equal(t, 1, nodes[0].relay.Stats().Served)
		require.Zero(t, nodes[1].relay.Stats().Served)
		require.Zero(t, nodes[3].relay.Stats().Relays)

		circuit := nodes[2].Addrs()[len(nodes[2].Addrs())-1]
		require.True(t, dial.IsCircuit(circuit))
		w.links.Partition([]netip.Addr{simlink.Addr(0)}, []netip.Addr{simlink.Addr(1)})
		require.ErrorContains(t, nodes[3].Connect(t.Context(), circuit), "does not carry circuits between these nodes")
	})
}
