package testnet_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/protocols/cascade"
	"github.com/foggara/foggara/testnet"
)

var wan = testnet.Link{Latency: 40 * time.Millisecond}

func start(t *testing.T, cfg testnet.Config) *testnet.Net {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	net, err := testnet.Start(ctx, cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, net.Close()) })
	return net
}

func simulate(t *testing.T, cfg testnet.Config, f func(*testing.T, *testnet.Net)) {
	synctest.Test(t, func(t *testing.T) { f(t, start(t, cfg)) })
}

func reaches(net *testnet.Net, from, to string) bool {
	return net.Node(from).Broadcaster().IsValidatorReachable(net.Member(to).Key())
}

func wait(t *testing.T, net *testnet.Net, limit time.Duration) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	defer cancel()
	require.NoError(t, net.Wait(ctx))
}

// transit sends a message, and returns how long it took to arrive.
func transit(t *testing.T, net *testnet.Net, from, to string, message broadcast.Message) time.Duration {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	began := time.Now()
	require.NoError(t, net.Node(from).Broadcaster().SendToValidator(ctx, net.Member(to).Key(), message))
	got, err := net.Node(to).Broadcaster().Receive(ctx)
	require.NoError(t, err)
	require.Equal(t, net.Member(from).Key(), got.From)
	require.Len(t, got.Payload, len(message.Payload))
	return time.Since(began)
}

// openLanes waits for the lanes between v0 and v1, which open up to a round
// trip after their peering is up.
func openLanes(t *testing.T, net *testnet.Net) {
	t.Helper()
	transit(t, net, "v0", "v1", vote)
	transit(t, net, "v1", "v0", vote)
}

func sampleLog(t *testing.T, net *testnet.Net, name string) *cascade.Log {
	log, err := net.Node(name).Logs().Log(testnet.LogName)
	require.NoError(t, err)
	return log
}

var vote = broadcast.Message{Payload: []byte("vote")}

func TestLateValidatorJoinsTheSetInForce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		net, err := testnet.New(testnet.Config{Validators: 3, Set: []string{"v0", "v1"}, Link: wan})
		require.NoError(t, err)
		defer net.Close()
		require.NoError(t, net.Start(t.Context(), "v0", "v1"))
		wait(t, net, 10*time.Second)
		require.Len(t, net.Node("v0").Broadcaster().Targets(), 2)

		require.NoError(t, net.SetValidators("v1", "v2"))
		require.NoError(t, net.Start(t.Context(), "v2"))
		wait(t, net, 10*time.Second)
		transit(t, net, "v2", "v1", vote)
	})
}

func TestMistakesAreRefusedAndChangeNothing(t *testing.T) {
	for _, cfg := range []testnet.Config{
		{},
		{Validators: 1, Followers: -1},
		{Validators: testnet.MaxNodes + 1},
		{Validators: 1, Control: true},
		{Validators: 1, Bandwidth: -1},
		{Validators: 1, Link: testnet.Link{Loss: 2}},
		{Validators: 1, Followers: 1, Set: []string{"f0"}},
	} {
		_, err := testnet.New(cfg)
		require.Error(t, err, "%+v", cfg)
	}
	simulate(t, testnet.Config{Validators: 2}, func(t *testing.T, net *testnet.Net) {
		require.ErrorIs(t, net.Crash("v0", "v9"), testnet.ErrUnknownNode)
		require.ErrorContains(t, net.Partition([]string{"v0", "v1"}), "two sides")
		require.ErrorContains(t, net.Partition([]string{"v0"}, []string{"v0", "v1"}), "two groups")
		transit(t, net, "v0", "v1", vote)
		require.NoError(t, net.Close())
		require.ErrorIs(t, net.Restart(t.Context(), "v0"), testnet.ErrClosed)
	})
}

func TestOutsiderJoinsOnLoopbackAndCloseLeavesNothing(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	net := start(t, testnet.Config{Validators: 2, Loopback: true, Link: testnet.Link{Latency: 20 * time.Millisecond}})
	require.GreaterOrEqual(t, transit(t, net, "v0", "v1", vote), 20*time.Millisecond)
	mark, err := sampleLog(t, net, "v0").Append(t.Context(), []byte("for all"))
	require.NoError(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	outsider, err := node.New(ctx, node.Config{
		Join:   net.Member("v1").Addr(),
		Listen: []multiaddr.Multiaddr{multiaddr.StringCast("/ip4/127.0.0.1/udp/0/quic-v1")},
	})
	require.NoError(t, err)
	log, err := outsider.Logs().Log(testnet.LogName)
	require.NoError(t, err)
	require.NoError(t, log.Wait(ctx, mark))
	require.NoError(t, outsider.Close())
	require.NoError(t, net.Close())
}

func TestStartWithoutNamesStartsAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		net, err := testnet.New(testnet.Config{Validators: 1, Followers: 1})
		require.NoError(t, err)
		defer net.Close()
		require.NoError(t, net.Start(t.Context()))
		require.NotNil(t, net.Node("v0"))
		require.NotNil(t, net.Node("f0"))
	})
}

func TestCloseFailsAWait(t *testing.T) {
	simulate(t, testnet.Config{Validators: 2}, func(t *testing.T, net *testnet.Net) {
		require.NoError(t, net.Partition([]string{"v0"}))
		hosttest.Eventually(t, 10*time.Second, "v0 misses v1", func() bool { return !reaches(net, "v0", "v1") })
		waited := make(chan error)
		go func() { waited <- net.Wait(t.Context()) }()
		synctest.Wait()
		require.NoError(t, net.Close())
		require.ErrorIs(t, <-waited, testnet.ErrClosed)
	})
}

func TestWeightsHoldInEverySet(t *testing.T) {
	_, err := testnet.New(testnet.Config{Validators: 1, Weights: map[string]uint64{"v1": 2}})
	require.ErrorIs(t, err, testnet.ErrUnknownNode)
	simulate(t, testnet.Config{Validators: 3, Set: []string{"v0", "v1"}, Weights: map[string]uint64{"v1": 5, "v2": 7}}, func(t *testing.T, net *testnet.Net) {
		weight := func(name string) uint64 {
			entry, _ := net.Node("v0").Identity().View().Lookup(net.Member(name).Key())
			return entry.Weight
		}
		require.Equal(t, []uint64{1, 5}, []uint64{weight("v0"), weight("v1")})
		require.NoError(t, net.SetValidators("v0", "v2"))
		require.EqualValues(t, 7, weight("v2"))
	})
}
