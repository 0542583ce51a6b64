package testnet_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/testnet"
)

func TestHiddenValidatorsSpeakThroughTheirSentriesAlone(t *testing.T) {
	// The homes are reused, so this also shows that they say who serves whom.
	dir := t.TempDir()
	homes, err := testnet.Init(dir, testnet.Layout{Validators: 2, Followers: 1, Sentries: 2})
	require.NoError(t, err)
	require.Len(t, homes, 7)
	require.Equal(t, homes[5].Addrs[0].String()+"/p2p-circuit/p2p/"+homes[1].ID.String(), homes[1].Addrs[0].String())

	simulate(t, testnet.Config{Dir: dir, Link: wan}, func(t *testing.T, net *testnet.Net) {
		require.Equal(t, "s1-1", net.Member("v1").Sentries()[1].Name())
		openLanes(t, net)
		require.InEpsilon(t, 3*wan.Latency, transit(t, net, "v0", "v1", vote), 0.1)

		require.NoError(t, net.Crash("s0-0"))
		time.Sleep(10 * time.Second)
		require.True(t, reaches(net, "v1", "v0"))
		require.NoError(t, net.Crash("s0-1"))
		time.Sleep(10 * time.Second)
		require.False(t, reaches(net, "v1", "v0"))
	})
}

func TestOnlyValidatorsAreHidden(t *testing.T) {
	for _, cfg := range []testnet.Config{{Sentries: -1}, {Sentries: 9}, {Sentries: 1, Hidden: []string{"f0"}}, {Sentries: 1, Hidden: []string{"v7"}}} {
		cfg.Validators, cfg.Followers = 2, 1
		_, err := testnet.New(cfg)
		require.Error(t, err, "%+v", cfg)
	}
}
