package membership

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/peerstore"
)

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
