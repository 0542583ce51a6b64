package node

import (
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/p2p/net/connmgr"
	"github.com/multiformats/go-multiaddr"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/foggara/foggara/node/internal/limits"
)

// startHost builds the host and listens.
func (n *Node) startHost() error {
	var err error
	if n.limits, err = limits.New(n.cfg.MaxPeers); err != nil {
		return err
	}
	n.onClose(n.limits.Close) // the host closes it too, unless it was given another
	if err := n.newRelay(); err != nil {
		return err
	}
	var extra []multiaddr.Multiaddr
	n.plainHost, err = libp2p.New(libp2p.ChainOptions(n.cfg.Libp2p...), n.hostDefaults, n.relay.Option, n.dialDefaults, n.banGater, n.tcpGater, n.guard.Option, func(c *libp2p.Config) error {
		extra, c.ListenAddrs = c.ListenAddrs, []multiaddr.Multiaddr{}
		return nil
	})
	if err != nil {
		return fmt.Errorf("cannot build the libp2p host: %w", err)
	}
	n.host = n.policy.Attach(n.plainHost)
	n.onClose(n.host.Close)
	n.enforceBans()

	switch {
	case n.cfg.hidden():
		return nil
	case extra != nil:
		return listen(n.host.Network(), extra)
	case n.cfg.Listen != nil:
		return listen(n.host.Network(), n.cfg.Listen)
	case n.home.dir == "":
		_, err := listenAnywhere(n.host.Network(), 0)
		return err
	}
	addrs, err := listenAnywhere(n.host.Network(), DefaultPort)
	if err != nil {
		return err
	}
	if !n.home.has(configName) {
		n.settings.Listen, n.settings.sources["listen"] = addrs, configName
	}
	return n.home.saveConfig(Config{Listen: addrs})
}

// hostDefaults fills in what the application's options left open.
func (n *Node) hostDefaults(c *libp2p.Config) error {
	if c.PeerKey != nil && !c.PeerKey.Equals(n.home.key) {
		return errors.New("libp2p.Identity would change the node's peer ID: pass the key as Config.NodeKey")
	}
	c.PeerKey = n.home.key
	if c.UserAgent == "" {
		c.UserAgent = "foggara"
	}
	if c.ResourceManager == nil {
		c.ResourceManager = n.limits
	}
	// The node has a relay client of its own, so only AutoRelay turns libp2p's on.
	if !c.RelayCustom {
		c.RelayCustom, c.Relay = true, c.EnableAutoRelay
	}
	if c.Reporter == nil {
		c.Reporter = &n.traffic
	}
	// libp2p's collectors are global and cost a little, so only the HTTP listener gets them.
	if n.cfg.HTTP != "" {
		n.registry = prometheus.NewRegistry()
	}
	if c.PrometheusRegisterer == nil {
		if c.DisableMetrics = c.DisableMetrics || n.registry == nil; !c.DisableMetrics {
			c.PrometheusRegisterer = n.registry
		}
	}
	// Starting before the other validators looks like a black hole, and would
	// stop the node from dialling them. A custom nil turns the detectors off.
	c.CustomUDPBlackHoleSuccessCounter, c.CustomIPv6BlackHoleSuccessCounter = true, true

	if err := n.transportDefaults(c); err != nil || c.ConnManager != nil {
		return err
	}
	// Trimming keeps room below MaxPeers, so that eviction is the exception.
	// It counts only unprotected peers, whatever the size of the set.
	keep := max(n.cfg.MaxPeers/2, 1)
	trimmer, err := connmgr.NewConnManager(keep, keep+1, connmgr.WithGracePeriod(30*time.Second))
	if err == nil {
		c.ConnManager = trimmer
	}
	return err
}
