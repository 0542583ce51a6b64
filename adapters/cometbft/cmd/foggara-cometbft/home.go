package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cometbft/cometbft/config"
	"github.com/cometbft/cometbft/types"
	"github.com/multiformats/go-multiaddr"
	"github.com/spf13/viper"

	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/peerstore/keyfile"
)

func initHome(o options, out io.Writer) error {
	listen, err := parseAddrs("--listen", o.listen, multiaddr.NewMultiaddr)
	if err != nil {
		return err
	}
	cfg, err := loadConfig(o)
	if err != nil {
		return err
	}
	home, err := makeHome(cfg, listen)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(out, home.ID())
	return err
}

func parseAddrs(flag string, texts []string, parse func(string) (multiaddr.Multiaddr, error)) (addrs []multiaddr.Multiaddr, err error) {
	for _, text := range texts {
		addr, err := parse(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", flag, err)
		}
		addrs = append(addrs, addr)
	}
	return addrs, nil
}

// loadConfig reads config.toml as the cometbft command does.
func loadConfig(o options) (*config.Config, error) {
	path := filepath.Join(o.home, config.DefaultConfigDir, config.DefaultConfigFileName)
	file, cfg := viper.New(), config.DefaultConfig()
	file.SetConfigFile(path)
	err := file.ReadInConfig()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is no CometBFT home: make one with cometbft init, or give --home", o.home)
	} else if err == nil {
		err = file.Unmarshal(cfg)
	}
	if err == nil {
		cfg.ProxyApp = cmp.Or(o.proxyApp, cfg.ProxyApp)
		err = cfg.SetRoot(o.home).ValidateBasic()
	}
	if err == nil && cfg.P2P.LibP2PEnabled() {
		err = errors.New("set p2p.libp2p.enabled to false, since Foggara takes the place of that transport")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return cfg, nil
}

func foggaraDir(cfg *config.Config) string { return filepath.Join(cfg.RootDir, "foggara") }

// makeHome gives Foggara CometBFT's node key, so that the node has one ID on both
// transports, and names the network after the chain unless the home has one.
func makeHome(cfg *config.Config, listen []multiaddr.Multiaddr) (*node.Home, error) {
	key, err := keyfile.LoadNodeKey(cfg.NodeKeyFile())
	if err != nil {
		return nil, err
	}
	opts := node.InitOptions{NodeKey: key, Listen: listen}
	if _, err := os.Stat(filepath.Join(foggaraDir(cfg), "network.toml")); err != nil {
		genesis, err := types.GenesisDocFromFile(cfg.GenesisFile())
		if err != nil {
			return nil, err
		}
		opts.Network = &node.Network{Name: genesis.ChainID}
	}
	return node.InitHome(foggaraDir(cfg), opts)
}
