package node

import (
	"cmp"
	"context"
	"fmt"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/node/internal/bans"
	"github.com/foggara/foggara/node/internal/control"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/protocols/cascade"
	"github.com/foggara/foggara/protocols/flow"
	"github.com/foggara/foggara/protocols/heads"
	"github.com/foggara/foggara/protocols/membership"
)

// start assembles the node. Close undoes it in reverse, from any point.
func (n *Node) start(ctx context.Context) error {
	if err := n.openHome(); err != nil {
		return err
	}
	if err := n.readNetwork(); err != nil {
		return err
	}
	if err := n.readSecrets(); err != nil {
		return err
	}
	remembered, err := n.readRemembered()
	if err != nil {
		return err
	}
	n.policy = dial.NewPolicy()
	n.policy.Expect(n.inForce().bootstrapAddrs(), remembered.Networks)
	if err := n.startHost(); err != nil {
		return err
	}
	if n.network == nil {
		if err := n.fetchNetwork(ctx); err != nil {
			return err
		}
	}
	if err := n.startProtocols(ctx); err != nil {
		return err
	}
	n.startKeeper(remembered)
	n.startMovingToTCP()
	n.warnings.set("addresses", n.addressWarning())
	if err := n.startHTTP(); err != nil {
		return err
	}
	if err := n.startControl(); err != nil {
		return err
	}
	return n.keepSecrets()
}

// openHome locks the home, and takes the settings and the node key from it.
func (n *Node) openHome() error {
	n.home = &Home{}
	if n.cfg.Home != "" {
		if err := n.lockHome(); err != nil {
			return err
		}
	}
	file, err := n.home.settings()
	if err != nil {
		return err
	}
	n.settings = n.given.over(*file)
	n.cfg = n.settings.Config
	if n.bans, err = bans.Open(n.home.path(bansName)); err != nil {
		return err
	}
	if n.cfg.ControlTCP != "" && n.cfg.ControlToken == "" && n.settings.tokenFile != "" {
		if n.cfg.ControlToken, err = n.settings.token(n.home.dir); err != nil {
			return err
		}
	}
	n.warnings.set("node key", n.home.modeWarning(keyName, "the node key"))
	switch {
	case n.cfg.NodeKey != nil:
		return n.home.useKey(n.cfg.NodeKey)
	case n.home.key == nil && n.home.used():
		return fmt.Errorf("%w in %s, which has been used before: restore %s, or initialise the home to become a new peer",
			ErrNoHome, n.home.dir, keyName)
	}
	return n.home.saveKey()
}

// lockHome also checks the files that are first read after others are written.
func (n *Node) lockHome() (err error) {
	if n.home, n.lock, err = takeHome(n.cfg.Home); err != nil {
		return err
	}
	var replaced []string
	if n.cfg.Binding != nil || n.cfg.Signer != nil || !n.cfg.Pinned.IsZero() {
		replaced = append(replaced, claimName)
	}
	_, claimErr := n.home.readClaim()
	if n.cfg.Control {
		_, err = control.ReadTopics(n.home.dir)
	}
	return cmp.Or(n.home.checkComplete(replaced...), claimErr, err)
}

// readNetwork leaves the network nil if it is to be fetched.
func (n *Node) readNetwork() (err error) {
	switch {
	case n.cfg.Network != nil:
		n.network = n.cfg.Network.clone()
		n.description, err = n.network.Marshal()
	case n.home.has(networkName):
		n.network, n.description, err = n.home.readNetwork()
	case len(n.cfg.joinAddrs()) > 0:
		return nil
	case n.home.dir == "":
		err = fmt.Errorf("%w: set Config.Network, or Config.Join to the address of any member", ErrNoNetwork)
	default:
		_, err = n.home.Network()
	}
	if err != nil {
		return err
	}
	return n.home.prepareData(n.network.Name)
}

func (n *Node) startProtocols(ctx context.Context) (err error) {
	defer n.limits.Hold()()
	// Whoever came this early saw a host with no protocols, and must look again.
	for _, c := range n.host.Network().Conns() {
		_ = c.Close()
	}
	if err := n.startIdentity(ctx); err != nil {
		return err
	}
	if err := n.adoptValidators(); err != nil {
		return err
	}
	n.startTrust()
	if n.membership, err = membership.New(n.host, n.identity, membership.Config{Description: n.description}); err != nil {
		return err
	}
	n.onClose(n.membership.Close)
	n.onClose(n.relay.Close) // after the protocols have flushed through it
	n.startProbe()

	// One pacer, since lanes and logs share the uplink.
	or(&n.cfg.Broadcast.Pacer, n.cfg.Cascade.Pacer)
	or(&n.cfg.Broadcast.Pacer, flow.NewPacer())
	or(&n.cfg.Cascade.Pacer, n.cfg.Broadcast.Pacer)
	or(&n.cfg.Broadcast.Budget, n.cfg.Cascade.Budget)
	or(&n.cfg.Broadcast.Budget, flow.NewBudget(n.cfg.Memory))
	or(&n.cfg.Cascade.Budget, n.cfg.Broadcast.Budget)
	for _, start := range []func() error{n.startDHT, n.startGossip, n.startHeads, n.startLogs, n.startDirect} {
		if err := start(); err != nil {
			return err
		}
	}
	if n.broadcaster, err = broadcast.New(n.host, n.identity, n.cfg.Broadcast); err != nil {
		return err
	}
	n.onClose(n.broadcaster.Close)
	n.broadcaster.SetAdmit(n.cfg.Admit)
	if err := n.startCoded(); err != nil {
		return err
	}
	return n.startRelay()
}

func (n *Node) startHeads() (err error) {
	cfg := n.cfg.Heads
	cfg.Network = n.network.Name
	if cfg.Protected == nil {
		cfg.Protected = n.limits.Trusted
	}
	if n.heads, err = heads.New(n.host, n.pubsub, cfg); err != nil {
		return err
	}
	n.onClose(n.heads.Close)
	return nil
}

func (n *Node) startControl() error {
	cfg := control.Config{TCP: n.cfg.ControlTCP, Token: n.cfg.ControlToken}
	if n.cfg.Control {
		cfg.Home = n.home.dir
	}
	if cfg.Home == "" && cfg.TCP == "" {
		return nil
	}
	server, err := control.Serve(control.Backend{
		Host: n.host, Identity: n.identity, Membership: n.membership, Direct: n.direct, Gossip: n.gossip,
		Broadcaster: n.broadcaster, Coded: n.coded, Heads: n.heads, Logs: n.logs, Node: n,
		Admin: adminService{n}, Dial: n.connect, NetworkLogs: func() []cascade.LogConfig { return n.inForce().networkLogs() },
	}, cfg)
	if err != nil {
		return err
	}
	n.onClose(server.Close)
	return nil
}
