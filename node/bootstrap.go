package node

import (
	"context"
	"errors"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/stored"
)

// maxBootstrap bounds each list of bootstrap addresses.
const maxBootstrap = 64

// rememberedFile is data/peers.json.
type rememberedFile struct {
	stored.Versioned
	Peers []peer.AddrInfo `json:"peers"`
}

// Connect dials the node at addr, which ends in /p2p/ID, and checks that it is
// on this network. The error says which step failed.
func (n *Node) Connect(ctx context.Context, addr multiaddr.Multiaddr) error {
	_, err := n.membership.Connect(ctx, addr)
	return err
}

func (n *Node) startTrust() {
	fixed := slices.Clone(n.cfg.Trusted)
	for _, l := range n.network.Logs {
		fixed = append(fixed, l.Writers...)
	}
	n.spawn(n.limits.Trust(n.host, n.identity, fixed))
}

func (n *Node) bootstrapAddrs() []multiaddr.Multiaddr {
	addrs := slices.Concat(n.network.Bootstrap, n.cfg.Bootstrap)
	if n.cfg.Join != nil {
		addrs = append(addrs, n.cfg.Join)
	}
	return multiaddr.Unique(addrs)
}

// startKeeper hands the bootstrap and remembered peers to the dialer.
func (n *Node) startKeeper(remembered []peer.AddrInfo) {
	keeper := &dial.Keeper{Dialer: dial.For(n.host), Network: n.membership, Remembered: remembered, Save: n.saveRemembered}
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
func (n *Node) readRemembered() ([]peer.AddrInfo, error) {
	var file rememberedFile
	_, err := stored.ReadJSON(n.home.path(peersName), &file, "it will be replaced")
	if err != nil && !errors.Is(err, ErrNewerFormat) {
		log.Warnw("cannot read the remembered peers", "err", err)
		return nil, nil
	}
	return file.Peers, err
}

func (n *Node) saveRemembered(peers []peer.AddrInfo) {
	err := stored.WriteJSON(n.home.path(peersName), &rememberedFile{Peers: peers})
	n.warnings.setError("remembered peers", "cannot save the remembered peers: ", err)
}
