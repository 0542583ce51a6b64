package main

import (
	"bytes"
	"context"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cometbft/cometbft/abci/example/kvstore"
	"github.com/cometbft/cometbft/abci/server"
	abci "github.com/cometbft/cometbft/abci/types"
	"github.com/cometbft/cometbft/config"
	"github.com/cometbft/cometbft/p2p"
	"github.com/cometbft/cometbft/privval"
	"github.com/cometbft/cometbft/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const loopback = "/ip4/127.0.0.1/udp/0/quic-v1"

// newHomes writes what cometbft testnet does, without any address of a peer.
func newHomes(t *testing.T, n int) (homes []string) {
	genesis := types.GenesisDoc{ChainID: "test-chain", GenesisTime: time.Now()}
	for range n {
		home, err := os.MkdirTemp("", "cmt") // short enough for a socket's path
		require.NoError(t, err)
		t.Cleanup(func() { os.RemoveAll(home) })
		config.EnsureRoot(home)
		cfg := config.DefaultConfig().SetRoot(home)
		cfg.ProxyApp, cfg.RPC.ListenAddress, cfg.P2P.ListenAddress = "unix://"+filepath.Join(home, "app.sock"), "", "tcp://127.0.0.1:0"
		cfg.Consensus.TimeoutCommit = 100 * time.Millisecond
		config.WriteConfigFile(filepath.Join(home, "config", "config.toml"), cfg)
		_, err = p2p.LoadOrGenNodeKey(cfg.NodeKeyFile())
		require.NoError(t, err)
		signer := privval.LoadOrGenFilePV(cfg.PrivValidatorKeyFile(), cfg.PrivValidatorStateFile())
		genesis.Validators = append(genesis.Validators, types.GenesisValidator{PubKey: signer.Key.PubKey, Power: 10})
		homes = append(homes, home)
	}
	for _, home := range homes {
		require.NoError(t, genesis.SaveAs(filepath.Join(home, "config", "genesis.json")))
	}
	return homes
}

func execute(ctx context.Context, out io.Writer, args ...string) error {
	cmd := newCommand()
	cmd.SetArgs(args)
	cmd.SetOut(out)
	return cmd.ExecuteContext(ctx)
}

type output struct {
	sync.Mutex
	bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.Lock()
	defer o.Unlock()
	return o.Buffer.Write(p)
}

func (o *output) await(t *testing.T, pattern string) (found string) {
	t.Helper()
	require.Eventually(t, func() bool {
		o.Lock()
		defer o.Unlock()
		found = regexp.MustCompile(pattern).FindString(o.String())
		return found != ""
	}, 2*time.Minute, 50*time.Millisecond, pattern)
	return found
}

// run starts a home's application on its socket, and then its node.
func run(t *testing.T, home string, args ...string) *output {
	app := server.NewSocketServer("unix://"+filepath.Join(home, "app.sock"), abci.Application(kvstore.NewInMemoryApplication()))
	require.NoError(t, app.Start())
	out, ended := new(output), make(chan error)
	go func() {
		ended <- execute(t.Context(), out, append([]string{"start", "--home", home, "--listen", loopback}, args...)...)
	}()
	// The application outlives the test, since CometBFT signals its process when that goes away.
	t.Cleanup(func() { assert.NoError(t, <-ended) })
	return out
}

func TestTwoStandardHomesMakeBlocks(t *testing.T) {
	homes := newHomes(t, 2)
	var id strings.Builder
	require.NoError(t, execute(t.Context(), &id, "init", "--home", homes[0], "--listen", loopback))

	first := run(t, homes[0])
	addr := first.await(t, `/ip4/127\S+/p2p/\w+`)
	require.True(t, strings.HasSuffix(addr, strings.TrimSpace(id.String())))
	second := run(t, homes[1], "--peer", addr)

	for _, out := range []*output{first, second} {
		out.await(t, `Added peer.*channels=true`)
		out.await(t, `committed state.*height=3`)
	}
}

func TestBadInputChangesNothing(t *testing.T) {
	home, broken := newHomes(t, 1)[0], newHomes(t, 1)[0]
	require.NoError(t, os.WriteFile(filepath.Join(broken, "config", "config.toml"), []byte("[p2p.libp2p]\nenabled = true\n"), 0o600))
	for cause, args := range map[string][]string{
		"no CometBFT home":   {"start", "--home", filepath.Join(home, "config")},
		"--peer":             {"start", "--home", home, "--peer", "abcd@127.0.0.1:26656"},
		"--listen":           {"init", "--home", home, "--listen", "4747"},
		"p2p.libp2p.enabled": {"start", "--home", broken},
	} {
		assert.ErrorContains(t, execute(t.Context(), io.Discard, args...), cause)
		assert.NoDirExists(t, filepath.Join(args[2], "foggara"))
	}
}
