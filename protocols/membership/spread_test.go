package membership

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
	"github.com/foggara/foggara/internal/statement"
	"github.com/foggara/foggara/peerstore"
)

func line(nodes ...testNode) {
	for i, n := range nodes[1:] {
		n.connect(nodes[i])
	}
}

func TestStatementsCrossValidatorsAndRelaysAlike(t *testing.T) {
	simulate(t, func(t *testing.T, net *sim) {
		keys, set := newKeys(t, peerstore.Ed25519, 3)
		pinnedHost := net.host()
		set[2].Peer = pinnedHost.ID()
		pinned := start(t, pinnedHost, options{set: set})
		require.NoError(t, pinned.store.ClaimPin(keys[2].Key()))
		// The relays' sets are empty, and nobody has the pinned node's address.
		nodes := []testNode{pinned, net.node(options{}), net.node(options{set: set, signer: keys[1]}), net.node(options{}), net.node(options{}), net.node(options{set: set})}
		last := nodes[5]
		line(nodes...)
		last.learns(time.Second, keys[2], pinned)
		last.learns(time.Second, keys[1], nodes[2])

		t.Log("a binding made while connected")
		b, err := peerstore.Bind(keys[0], testNetwork, last.host.ID())
		require.NoError(t, err)
		require.NoError(t, last.store.SetBinding(b))
		pinned.learns(time.Second, keys[0], last)

		t.Log("a new address")
		require.NoError(t, last.host.Network().Listen(simlink.ListenAddr(net.lastIP(), 5000)))
		hosttest.Eventually(t, time.Second, "the host has it", func() bool { return len(last.host.Addrs()) == 2 })
		pinned.learns(time.Second, keys[0], last)

		t.Log("a revocation handed to a relay")
		b, err = peerstore.Bind(keys[0], testNetwork, "")
		require.NoError(t, err)
		require.NoError(t, nodes[3].store.SetBinding(b))
		hosttest.Eventually(t, time.Second, "it reaches both ends", func() bool {
			return pinned.entry(keys[0]).State == peerstore.Invalid && last.store.View().Self().Err != nil
		})
		late := net.node(options{set: set})
		late.connect(last)
		hosttest.Eventually(t, time.Second, "and a latecomer", func() bool { return late.entry(keys[0]).Reason == "binding revoked" })
		requireQuiet(t, nodes...)
	})
}

func TestANewSetFetchesTheCardsThatItNeeds(t *testing.T) {
	simulate(t, func(t *testing.T, net *sim) {
		keys, set := newKeys(t, peerstore.Ed25519, 4)
		a, b, c := net.node(options{set: set[:3], signer: keys[0]}), net.node(options{set: set[:3], signer: keys[1]}), net.node(options{set: set[:3], signer: keys[2]})
		newcomer := net.node(options{set: set, signer: keys[3]})
		line(a, b, c, newcomer)
		newcomer.learns(time.Second, keys[0], a)
		requireQuiet(t, a, b, c)
		require.Len(t, a.held.Missing([]statement.ID{newcomer.held.Own().ID}), 1, "a validator takes only its own set")

		require.NoError(t, a.store.SetValidators(set))
		time.Sleep(5 * time.Second)
		require.NoError(t, b.store.SetValidators(set))
		a.learns(time.Second, keys[3], newcomer)
	})
}

func TestAMovedValidatorDisplacesItsOldNode(t *testing.T) {
	simulate(t, func(t *testing.T, net *sim) {
		keys, set := newKeys(t, peerstore.Ed25519, 1)
		old, relay, watcher := net.node(options{set: set, signer: keys[0]}), net.node(options{}), net.node(options{set: set})
		line(old, relay, watcher)
		moved := net.node(options{set: set, signer: keys[0]})
		moved.connect(watcher)
		old.learns(time.Second, keys[0], moved)
		require.ErrorIs(t, old.store.View().Self().Err, peerstore.ErrDisplaced)

		old.connect(watcher, moved)
		requireQuiet(t, old, relay, watcher, moved)
		require.Equal(t, moved.host.ID(), watcher.entry(keys[0]).Peer)
	})
}

func TestACrashedNodeIsCaughtUpBesideItsDeadConnection(t *testing.T) {
	simulate(t, func(t *testing.T, net *sim) {
		keys, set := newKeys(t, peerstore.Ed25519, 3)
		far, hub, before := net.node(options{set: set, signer: keys[0]}), net.node(options{set: set, signer: keys[1]}), net.node(options{set: set, signer: keys[2]})
		line(far, hub, before)
		far.learns(time.Second, keys[2], before)
		net.Crash(net.lastIP())

		after := start(t, net.host(sameKey(before)), options{set: set, signer: keys[2]})
		after.connect(hub)
		require.Len(t, hub.host.Network().ConnsToPeer(after.host.ID()), 2)
		after.learns(time.Second, keys[0], far)
		far.learns(time.Second, keys[2], after)
		require.Empty(t, after.store.View().Warnings())
	})
}

func TestNewsCrossesAHealedCut(t *testing.T) {
	simulate(t, func(t *testing.T, net *sim) {
		keys, set := newKeys(t, peerstore.Ed25519, 1)
		relay, watcher := net.node(options{}), net.node(options{set: set})
		watcher.connect(relay)
		net.Isolate(net.lastIP())
		validator := net.node(options{set: set, signer: keys[0]})
		validator.connect(relay)
		time.Sleep(10 * time.Second)
		net.Heal()
		watcher.learns(10*time.Second, keys[0], validator)
	})
}

func TestTwinsSettleOnTheFirstAndBothWarn(t *testing.T) {
	simulate(t, func(t *testing.T, net *sim) {
		keys, set := newKeys(t, peerstore.Ed25519, 1)
		first, hub := net.node(options{set: set, signer: keys[0]}), net.node(options{set: set})
		first.connect(hub)
		second := start(t, net.host(sameKey(first)), options{set: set, signer: keys[0]})
		second.connect(hub)
		requireQuiet(t, first, second, hub)
		hub.learns(0, keys[0], first)
		for _, twin := range []testNode{first, second} {
			require.Contains(t, strings.Join(twin.store.View().Warnings(), "\n"), "duplicate")
		}
	})
}

// settle makes each dial of the plan, a few nodes at a time, and waits until
// every node knows its whole set.
func settle(t testing.TB, nodes []testNode, plan func(i int) []testNode) {
	var wg sync.WaitGroup
	errs, slots := make([]error, len(nodes)), make(chan struct{}, 16)
	for i, n := range nodes {
		slots <- struct{}{}
		wg.Go(func() {
			defer func() { <-slots }()
			for _, other := range plan(i) {
				_, err := n.Connect(context.Background(), addrOf(other.host))
				errs[i] = errors.Join(errs[i], err)
			}
		})
	}
	wg.Wait()
	require.NoError(t, errors.Join(errs...))
	for _, n := range nodes {
		hosttest.Eventually(t, time.Minute, "every card arrives", n.knowsAll)
	}
}

// mesh returns validators of one set, and the plan that joins all to all.
func mesh(t testing.TB, size int, newHost func() host.Host) (nodes []testNode, plan func(int) []testNode) {
	keys, set := newKeys(t, "counted", size)
	for _, key := range keys {
		nodes = append(nodes, start(t, newHost(), options{set: set, signer: key}))
	}
	return nodes, func(i int) []testNode { return nodes[:i] }
}

// star returns a hub that has every key in its set, then leaves that have the
// hub's and their own, and the plan that joins each to the hub.
func star(t testing.TB, leaves int, newHost func() host.Host) (nodes []testNode, plan func(int) []testNode) {
	keys, set := newKeys(t, peerstore.Ed25519, 1+leaves)
	nodes = append(nodes, start(t, newHost(), options{set: set, signer: keys[0]}))
	for i := 1; i <= leaves; i++ {
		nodes = append(nodes, start(t, newHost(), options{set: []peerstore.Validator{set[0], set[i]}, signer: keys[i]}))
	}
	return nodes, func(i int) []testNode { return nodes[:min(i, 1)] }
}

func TestAMeshSendsAndVerifiesEachCardOncePerNode(t *testing.T) {
	size := 20
	if testing.Short() {
		size = 10
	}
	simulate(t, func(t *testing.T, net *sim) {
		nodes, plan := mesh(t, size, func() host.Host { return net.host() })
		before := verifications.Load()
		settle(t, nodes, plan)
		requireQuiet(t, nodes...)
		require.EqualValues(t, size*(size-1), verifications.Load()-before)
		formed := total(nodes...)
		require.LessOrEqual(t, int(formed.StatementsSent), size*(size-1))

		nodes[0].store.SetAddrs(nil)
		time.Sleep(trickleGap - 1)
		require.LessOrEqual(t, int(total(nodes...).Offers-formed.Offers), (size-1)*(1+trickleBurst), "only the signer offers it to all at once")
		requireQuiet(t, nodes...)
		require.EqualValues(t, size-1, total(nodes...).StatementsSent-formed.StatementsSent)
		require.EqualValues(t, size*(size-1), verifications.Load()-before, "a new address needs no new check of the binding")
		for _, n := range nodes {
			require.Empty(t, n.store.View().Entries()[0].Addrs)
			requireIdle(t, n)
		}
	})
}

func TestNodesThatHoldTheSameStatementsOfferNone(t *testing.T) {
	simulate(t, func(t *testing.T, net *sim) {
		nodes, _ := mesh(t, 5, func() host.Host { return net.host() })
		nodes[0].connect(nodes[1:4]...)
		requireQuiet(t, nodes...)
		before := total(nodes...)
		nodes[1].connect(nodes[2])
		requireQuiet(t, nodes...)
		require.Equal(t, before, total(nodes...))

		nodes[4].connect(nodes[1])
		hosttest.Eventually(t, time.Second, "one that lacks some is offered them", nodes[4].knowsAll)
	})
}

func TestAHubsLeavesHearNothingOfEachOther(t *testing.T) {
	simulate(t, func(t *testing.T, net *sim) {
		nodes, plan := star(t, 40, func() host.Host { return net.host() })
		settle(t, nodes, plan)
		requireQuiet(t, nodes...)
		require.Zero(t, total(nodes...), "the hellos carry all that is needed")
	})
}

func TestTheTrickleReachesValidatorsWithOneLink(t *testing.T) {
	simulate(t, func(t *testing.T, net *sim) {
		const size = 2 * trickleBurst
		nodes, _ := mesh(t, size, func() host.Host { return net.host() })
		hub := nodes[0]
		hub.connect(nodes[1:]...)
		for _, n := range nodes {
			hosttest.Eventually(t, size*trickleGap, "every card arrives", n.knowsAll)
		}
		requireQuiet(t, nodes...)
	})
}

// BenchmarkSettle times from the first dial until every node knows its set,
// with all hosts in one process on loopback TCP.
func BenchmarkSettle(b *testing.B) {
	run := func(name string, size int, build func(testing.TB, int, func() host.Host) ([]testNode, func(int) []testNode)) {
		b.Run(name, func(b *testing.B) {
			for range b.N {
				b.StopTimer()
				nodes, plan := build(b, size, func() host.Host { return hosttest.New(b) })
				before := verifications.Load()
				b.StartTimer()
				settle(b, nodes, plan)
				b.StopTimer()
				sum, n := total(nodes...), float64(len(nodes))
				b.ReportMetric(float64(sum.Offers)/n, "offers/node")
				b.ReportMetric(float64(sum.StatementsSent)/n, "statements/node")
				if checks := verifications.Load() - before; checks > 0 {
					b.ReportMetric(float64(checks)/n, "checks/node")
				}
				for _, node := range nodes {
					_ = node.host.Close()
				}
			}
		})
	}
	run("mesh of 30", 30, mesh)
	run("mesh of 100", 100, mesh)
	run("hub with 1000 leaves", 1000, star)
}
