package node

import (
	"context"
	"errors"
	"slices"

	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/stored"
)

// maxBootstrap bounds each list of bootstrap addresses.
const maxBootstrap = 64

// rememberedFile is data/peers.json.
type rememberedFile struct {
	stored.Versioned
	dial.Memory
}

// Connect dials the node at addr, as from ParsePeerAddr, and checks that it answers
// there and is on this network. The error says which step failed.
func (n *Node) Connect(ctx context.Context, addr multiaddr.Multiaddr) error {
	_, err := n.membership.Connect(ctx, addr)
	return err
}

func (n *Node) startTrust() {
	fixed := slices.Concat(n.cfg.Trusted, n.cfg.relayPeers())
	for _, l := range n.network.Logs {
		fixed = append(fixed, l.Writers...)
	}
	n.spawn(n.limits.Trust(n.host, n.identity, fixed))
}

// bootstrapAddrs is empty for a hidden node, whose sentries stand in for them.
func (n *Node) bootstrapAddrs() []multiaddr.Multiaddr {
	if n.cfg.hidden() {
		return nil
	}
	addrs := slices.Concat(n.cfg.Bootstrap, n.cfg.joinAddrs())
	if n.network != nil {
		addrs = append(addrs, n.network.Bootstrap...)
	}
	return multiaddr.Unique(addrs)
}

// startKeeper hands the bootstrap and remembered peers to the dialer.
func (n *Node) startKeeper(remembered dial.Memory) {
	keeper := &dial.Keeper{Dialer: dial.For(n.host), Network: n.membership, Memory: remembered, Save: n.saveRemembered}
	n.spawn(keeper.Remember, keeper.Recall)
	for _, addr := range n.bootstrapAddrs() {
		n.spawn(func(ctx context.Context) {
			keeper.Bootstrap(ctx, addr, func(err error) {
				n.warnings.setError("bootstrap "+addr.String(), "a bootstrap peer is missing, still trying: ", err)
			})
		})
	}
}

// readRemembered passes over a damaged file, which holds only hints.
func (n *Node) readRemembered() (dial.Memory, error) {
	var file rememberedFile
	_, err := stored.ReadJSON(n.home.path(peersName), &file, "it will be replaced")
	if err != nil && !errors.Is(err, ErrNewerFormat) {
		log.Warnw("cannot read the remembered peers", "err", err)
		return dial.Memory{}, nil
	}
	return file.Memory, err
}

func (n *Node) saveRemembered(memory dial.Memory) {
	err := stored.WriteJSON(n.home.path(peersName), &rememberedFile{Memory: memory})
	n.warnings.setError("remembered peers", "cannot save the remembered peers: ", err)
}
