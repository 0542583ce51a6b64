package testnet_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/protocols/cascade"
	"github.com/foggara/foggara/testnet"
)

func TestRestartKeepsTheDiskAndRunsTheEngineAgain(t *testing.T) {
	simulate(t, testnet.Config{Validators: 1, Followers: 1, Link: wan, Dir: t.TempDir()}, func(t *testing.T, net *testnet.Net) {
		var started, running atomic.Int32
		net.Go(func(ctx context.Context, _ *testnet.Member, _ *node.Node) {
			started.Add(1)
			running.Add(1)
			<-ctx.Done()
			running.Add(-1)
		})
		mark, err := sampleLog(t, net, "v0").Append(t.Context(), []byte("kept"))
		require.NoError(t, err)
		require.NoError(t, sampleLog(t, net, "f0").Wait(t.Context(), mark))

		require.NoError(t, net.Crash("v0", "f0"))
		require.Zero(t, running.Load())
		require.NoError(t, net.Restart(t.Context(), "f0"))
		require.Equal(t, mark.LSN, sampleLog(t, net, "f0").Status().Applied)
		synctest.Wait()
		require.EqualValues(t, 3, started.Load())
	})
}

func TestConfigureChangesOnlyItsOwnNetwork(t *testing.T) {
	configure := func(name string, cfg *node.Config) {
		cfg.Network.Logs = append(cfg.Network.Logs, cascade.LogConfig{Name: "of-" + name, Writers: cfg.Network.Logs[0].Writers})
	}
	for name, cfg := range map[string]testnet.Config{
		"in memory":         {Validators: 2, Configure: configure},
		"homes on loopback": {Validators: 2, Configure: configure, Dir: t.TempDir(), Loopback: true},
	} {
		t.Run(name, func(t *testing.T) {
			net, err := testnet.New(cfg)
			require.NoError(t, err)
			defer net.Close()
			for _, name := range []string{"v0", "v1", "v1"} {
				require.NoError(t, net.Restart(t.Context(), name))
				require.Len(t, net.Node(name).Network().Logs, 2)
			}
		})
	}
}
