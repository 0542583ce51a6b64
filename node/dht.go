package node

import (
	"crypto/sha256"
	"fmt"
	"time"

	dht "github.com/libp2p/go-libp2p-kad-dht"
	"github.com/libp2p/go-libp2p/core/protocol"
	routing "github.com/libp2p/go-libp2p/p2p/discovery/routing"

	"github.com/foggara/foggara/node/internal/dhtguard"
)

// advertLifetime is how long the node holds another's advertisement of a topic.
// Heads renews its own every 10 minutes.
const advertLifetime = 30 * time.Minute

// dhtPrefix hashes the name, which may hold characters that a protocol ID cannot.
func dhtPrefix(network string) protocol.ID {
	sum := sha256.Sum256([]byte(network))
	return protocol.ID(fmt.Sprintf("/foggara/%x", sum[:8]))
}

// startDHT lets the node find others, and heads and logs find theirs.
func (n *Node) startDHT() error {
	if n.cfg.NoDHT {
		return nil
	}
	// ModeAuto would leave a network on private addresses without servers.
	mode := dht.ModeServer
	if n.cfg.hidden() {
		mode = dht.ModeClient // or strangers' lookups would all pass through its sentries
	}
	kad, err := dhtguard.New(n.host, advertLifetime, dht.ProtocolPrefix(dhtPrefix(n.network.Name)), dht.Mode(mode))
	if err != nil {
		return fmt.Errorf("cannot start the DHT: %w", err)
	}
	n.onClose(kad.Close)
	n.routing = kad
	if n.cfg.Heads.Discovery == nil {
		n.cfg.Heads.Discovery = routing.NewRoutingDiscovery(kad)
	}
	if n.cfg.Cascade.Routing == nil {
		n.cfg.Cascade.Routing = kad
	}
	return nil
}
