package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/cometbft/cometbft/blocksync"
	"github.com/cometbft/cometbft/config"
	"github.com/cometbft/cometbft/consensus"
	"github.com/cometbft/cometbft/libs/cli/flags"
	"github.com/cometbft/cometbft/libs/log"
	"github.com/cometbft/cometbft/mempool"
	cmtnode "github.com/cometbft/cometbft/node"
	"github.com/cometbft/cometbft/p2p"
	"github.com/cometbft/cometbft/privval"
	"github.com/cometbft/cometbft/proxy"
	"github.com/cometbft/cometbft/state"
	"github.com/cometbft/cometbft/statesync"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/adapters/cometbft"
	"github.com/foggara/foggara/node"
)

func start(ctx context.Context, o options, out io.Writer) (err error) {
	listen, err := parseAddrs("--listen", o.listen, multiaddr.NewMultiaddr)
	if err != nil {
		return err
	}
	peers, err := parseAddrs("--peer", o.peers, node.ParsePeerAddr)
	if err != nil {
		return err
	}
	cfg, err := loadConfig(o)
	if err != nil {
		return err
	}
	logger, err := newLogger(cfg, out)
	if err != nil {
		return err
	}
	home, err := makeHome(cfg, nil)
	if err != nil {
		return err
	}
	if err := node.SetupLogging(home.Dir(), node.Logging{}); err != nil {
		return err
	}
	n, err := node.New(ctx, node.Config{Home: home.Dir(), Listen: listen, Bootstrap: peers, Control: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, n.Close()) }()
	for _, addr := range n.Addrs() {
		logger.Info("Other nodes can join with --peer", "module", "main", "addr", addr)
	}

	// CometBFT waits for the application and the genesis time, and cannot be interrupted.
	var comet *cmtnode.Node
	var metrics *p2p.Metrics
	started := make(chan error, 1)
	go func() {
		var err error
		comet, metrics, err = startComet(cfg, logger)
		started <- err
	}()
	select {
	case <-ctx.Done():
		return nil
	case err := <-started:
		if err != nil {
			return err
		}
	}
	defer func() { err = errors.Join(err, comet.Stop()) }()
	adapter, err := cometbft.Attach(n, comet, cometbft.Config{Metrics: metrics})
	if err != nil {
		return err
	}
	<-ctx.Done()
	return adapter.Close()
}

func newLogger(cfg *config.Config, out io.Writer) (log.Logger, error) {
	logger := log.NewTMLogger(log.NewSyncWriter(out))
	if cfg.LogFormat == config.LogFormatJSON {
		logger = log.NewTMJSONLogger(log.NewSyncWriter(out))
	}
	logger, err := flags.ParseLogLevel(cfg.LogLevel, logger, config.DefaultLogLevel)
	if err != nil {
		return nil, fmt.Errorf("log_level: %w", err)
	}
	return logger, nil
}

// startComet starts a stock node, and returns the metrics of its switch too.
func startComet(cfg *config.Config, logger log.Logger) (_ *cmtnode.Node, peers *p2p.Metrics, err error) {
	key, err := p2p.LoadNodeKey(cfg.NodeKeyFile())
	if err != nil {
		return nil, nil, err
	}
	metrics := func(chain string) (c *consensus.Metrics, _ *p2p.Metrics, m *mempool.Metrics, s *state.Metrics, a *proxy.Metrics, b *blocksync.Metrics, ss *statesync.Metrics) {
		c, peers, m, s, a, b, ss = cmtnode.DefaultMetricsProvider(cfg.Instrumentation)(chain)
		return c, peers, m, s, a, b, ss
	}
	comet, err := cmtnode.NewNode(cfg, privval.LoadOrGenFilePV(cfg.PrivValidatorKeyFile(), cfg.PrivValidatorStateFile()), key,
		proxy.DefaultClientCreator(cfg.ProxyApp, cfg.ABCI, cfg.DBDir()), cmtnode.DefaultGenesisDocProviderFunc(cfg), config.DefaultDBProvider, metrics, logger)
	if err != nil {
		return nil, nil, err
	}
	return comet, peers, comet.Start()
}
