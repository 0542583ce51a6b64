package testnet_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/testnet"
)

func TestLinksApplyPerDirection(t *testing.T) {
	simulate(t, testnet.Config{Validators: 2, Link: wan}, func(t *testing.T, net *testnet.Net) {
		openLanes(t, net)
		require.NoError(t, net.SetLink("v1", "v0", testnet.Link{Latency: 150 * time.Millisecond}))
		require.InEpsilon(t, wan.Latency, transit(t, net, "v0", "v1", vote), 0.1)
		require.InEpsilon(t, 150*time.Millisecond, transit(t, net, "v1", "v0", vote), 0.1)
	})
}

func TestPartitionSeparatesTheRestAndHeals(t *testing.T) {
	simulate(t, testnet.Config{Validators: 4, Link: wan}, func(t *testing.T, net *testnet.Net) {
		require.NoError(t, net.Partition([]string{"v0", "v1"}))
		time.Sleep(time.Minute)
		for from := range 4 {
			for to := range 4 {
				require.Equal(t, from != to && from/2 == to/2, reaches(net, fmt.Sprint("v", from), fmt.Sprint("v", to)), "%d to %d", from, to)
			}
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorContains(t, net.Wait(ctx), "v0 does not reach v2")

		net.Heal()
		hosttest.Eventually(t, 10*time.Second, "the sides meet", func() bool { return reaches(net, "v0", "v3") && reaches(net, "v3", "v0") })
		transit(t, net, "v0", "v3", vote)
		wait(t, net, 30*time.Second)
	})
}

func TestCutIsOneWay(t *testing.T) {
	simulate(t, testnet.Config{Validators: 2, Link: wan}, func(t *testing.T, net *testnet.Net) {
		openLanes(t, net)
		require.NoError(t, net.Cut("v0", "v1"))
		transit(t, net, "v1", "v0", vote)
		hosttest.Eventually(t, 10*time.Second, "v1 misses v0", func() bool { return !reaches(net, "v1", "v0") })
		require.Positive(t, net.Member("v0").Traffic().CutPackets)
		require.Zero(t, net.Member("v1").Traffic().CutPackets)
	})
}

func TestCrashSaysNoGoodbye(t *testing.T) {
	simulate(t, testnet.Config{Validators: 2, Link: wan}, func(t *testing.T, net *testnet.Net) {
		began := time.Now()
		require.NoError(t, net.Crash("v1"))
		require.Less(t, time.Since(began), time.Second, "a crash waits for no flush")
		require.Nil(t, net.Node("v1"))
		sent := net.Member("v1").Traffic().SentBytes
		net.Heal()

		time.Sleep(2 * time.Second)
		require.True(t, reaches(net, "v0", "v1"), "v0 has heard nothing yet")
		require.Equal(t, network.Connected, net.Node("v0").Host().Network().Connectedness(net.Member("v1").ID()))
		hosttest.Eventually(t, 8*time.Second, "v0 notices the silence", func() bool { return !reaches(net, "v0", "v1") })
		require.Equal(t, sent, net.Member("v1").Traffic().SentBytes)

		require.NoError(t, net.Restart(t.Context(), "v1"))
		wait(t, net, 10*time.Second)
		transit(t, net, "v0", "v1", vote)
	})
}
