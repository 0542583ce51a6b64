package membership

import (
	"strings"
	"testing"
	"time"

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

func TestManyLargeCardsTakeSeveralDeliveries(t *testing.T) {
	simulate(t, func(t *testing.T, net *sim) {
		keys, set := newKeys(t, peerstore.MLDSA65, 30)
		holder, late := net.node(options{set: set}), net.node(options{set: set})
		for _, key := range keys {
			_, _, err := holder.store.AddCard(cardOf(t, key))
			require.NoError(t, err)
		}
		late.connect(holder)
		hosttest.Eventually(t, time.Second, "all arrive", late.knowsAll)
		require.EqualValues(t, len(keys), late.Stats().StatementsReceived)
	})
}
