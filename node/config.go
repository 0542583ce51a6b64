package node

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/protocols/cascade"
	"github.com/foggara/foggara/protocols/coded"
	"github.com/foggara/foggara/protocols/flow"
	"github.com/foggara/foggara/protocols/gossip"
	"github.com/foggara/foggara/protocols/heads"
)

// DefaultMaxPeers is the default of Config.MaxPeers.
const DefaultMaxPeers = 256

// Config describes a node. A zero field takes its value from the home's
// config.toml, and failing that its default.
type Config struct {
	// Home is the node's directory, which New makes if need be. Empty keeps
	// everything in memory.
	Home string
	// Network is used in place of the home's network.toml, and is not saved.
	Network *Network
	// Join is the address of any member. A node with no network takes that
	// peer's and saves it; for any other it is one more bootstrap peer.
	Join multiaddr.Multiaddr
	// JoinAlso lists more members, which are asked too if Join is slow or down.
	JoinAlso []multiaddr.Multiaddr
	// NodeKey decides the peer ID. It is not saved, and must match the home's
	// key if there is one. The default is the home's key, or a new one.
	NodeKey crypto.PrivKey
	// Secrets make the network private: a peer must prove one of them. The home keeps
	// them, in place of its own if those include one of them. The default is the home's.
	Secrets []Secret

	// Binding, Signer and Pinned are three ways to make the node a validator;
	// set at most one. The home keeps the result. Binding was signed elsewhere,
	// for the ID of InitHome or NodeKey.
	Binding *peerstore.Binding
	// Signer signs a binding during New, unless the home already has one for its
	// key: a restart does not take a key back from the node that it moved to.
	Signer peerstore.Signer
	// Pinned is a key that the validator set pins to this node.
	Pinned peerstore.Key

	// Listen must all succeed. The default is QUIC and TCP on every IPv4
	// interface, and every IPv6 one of a machine without IPv4: with a home on DefaultPort if it is free, else on any port. An
	// empty list that is not nil listens nowhere.
	Listen []multiaddr.Multiaddr
	// Announce replaces the addresses that the node gives to others. An empty list
	// that is not nil gives none.
	Announce []multiaddr.Multiaddr
	// WebSocket has the certificates for /tls/ws.
	WebSocket WebSocketConfig
	// Bootstrap adds to the network's bootstrap peers.
	Bootstrap []multiaddr.Multiaddr
	// Sentries hides the node: it exchanges packets with these peers only, and
	// reaches all others through them. Listen, Announce and bootstrap peers then
	// do not apply. Each address ends in /p2p/ID.
	Sentries []multiaddr.Multiaddr
	// Serve makes the node a sentry of these peers. It then relays for no others.
	Serve []peer.ID
	// NoRelay stops the node from relaying for validators that are behind NAT.
	NoRelay bool
	// MaxPeers bounds the connected peers that are not validators, writers of
	// the network's logs, or Trusted.
	MaxPeers int
	// Trusted peers, such as one's own followers, are never trimmed or crowded
	// out, and displace strangers at this node's logs.
	Trusted []peer.ID
	// NoDHT turns discovery off. The node then connects only to bootstrap peers,
	// validators, feeders, and peers that it has met before.
	NoDHT bool
	// PreferTCP is for paths that lose packets. The node dials TCP first, and moves a
	// member's QUIC connection to TCP, ending its streams, if it can dial it there.
	PreferTCP bool
	// NoFollow opens none of the network's logs, and SkipLogs leaves out some.
	// A log that the home already stores stays open.
	NoFollow bool
	SkipLogs []string
	// RetainBytes is the size limit of each of the network's logs that sets none.
	RetainBytes uint64

	// Memory bounds queues, inboxes and log stores together, in bytes: at least
	// flow.MinMemory, and by default flow.DefaultMemory.
	Memory int
	// Admit lets in validators from outside the set; see broadcast.Service.SetAdmit.
	Admit func(peerstore.Key) bool
	// Grace is how long a key that leaves the validator set still counts.
	Grace time.Duration
	// Broadcast, Heads and Cascade tune the protocols. The node sets Network and
	// Dir in them, and fills in the pacer, budget, discovery and peer filters if nil.
	Broadcast broadcast.Config
	Heads     heads.ServiceConfig
	Cascade   cascade.Config
	// Coded tunes coded broadcast, and shares the pacer of Broadcast if it has none.
	Coded coded.Config
	// Gossip bounds what the node carries on applications' own topics.
	Gossip gossip.Config

	// Control serves the control API on a socket in Home.
	Control bool
	// ControlTCP is a host:port on which it is served too, to clients that
	// present ControlToken. config.toml sets it only when Control is on.
	ControlTCP, ControlToken string
	// HTTP is a host:port for /metrics, /healthz and /readyz, and with Pprof for
	// /debug/pprof/. It asks for no password.
	HTTP  string
	Pprof bool

	// IgnoreFile lists keys that the node does not take from config.toml, so that a
	// zero field wins too: with "peers.dht", a false NoDHT overrides dht = false.
	IgnoreFile []string

	// Libp2p options win over the node's own.
	Libp2p []libp2p.Option
}

func (c *Config) check() error {
	if _, err := keysOf(c.Secrets); err != nil {
		return err
	}
	claims := 0
	for _, set := range []bool{c.Binding != nil, c.Signer != nil, !c.Pinned.IsZero()} {
		if set {
			claims++
		}
	}
	if err := checkKeys(c.IgnoreFile); err != nil {
		return err
	}
	switch {
	case claims > 1:
		return errors.New("a node speaks for one validator: set only one of Binding, Signer and Pinned")
	case c.Control && c.Home == "":
		return errors.New("the control socket lives in the home: set Home, or turn Control off")
	case c.Memory != 0 && c.Memory < flow.MinMemory:
		return fmt.Errorf("Config.Memory is %d bytes: set %d or more, or 0 for the default", c.Memory, flow.MinMemory)
	case c.MaxPeers < 0:
		return fmt.Errorf("MaxPeers is %d: set 1 or more, or 0 for the default", c.MaxPeers)
	}
	return cmp.Or(checkEach(c.Listen, checkListenAddr), checkEach(c.Announce, checkAnnounceAddr), checkBootstrap(c.Bootstrap), checkBootstrap(c.joinAddrs()), c.checkSentries())
}

func or[T comparable](field *T, fallback T) { *field = cmp.Or(*field, fallback) }
