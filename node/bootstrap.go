package node

import (
	"context"
	"errors"
	"fmt"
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
	dial.Memory
}

// Connect dials the node at addr, as from ParsePeerAddr, and checks that it answers
// there and is on this network. The error says which step failed.
func (n *Node) Connect(ctx context.Context, addr multiaddr.Multiaddr) error {
	_, err := n.connect(ctx, addr)
	return err
}

func (n *Node) connect(ctx context.Context, addr multiaddr.Multiaddr) (peer.ID, error) {
	if _, id := peer.SplitAddr(addr); n.bans.Covers(id, addr) {
		return "", fmt.Errorf("%s is %w: lift the ban first", addr, ErrBanned)
	}
	return n.membership.Connect(ctx, addr)
}

func (n *Node) startTrust() {
	n.limits.SetFixed(n.inForce().trusted())
	n.spawn(n.limits.Trust(n.host, n.identity))
}

// trusted returns the peers that are trusted whatever the validator set is.
func (f *inForce) trusted() []peer.ID {
	fixed := slices.Concat(f.settings.Trusted, f.settings.relayPeers())
	for _, l := range f.network.Logs {
		fixed = append(fixed, l.Writers...)
	}
	return fixed
}

// bootstrapAddrs is empty for a hidden node, whose sentries stand in for them.
func (f *inForce) bootstrapAddrs() []multiaddr.Multiaddr {
	if f.settings.hidden() {
		return nil
	}
	addrs := slices.Concat(f.settings.Bootstrap, f.settings.joinAddrs())
	if f.network != nil {
		addrs = append(addrs, f.network.Bootstrap...)
	}
	return multiaddr.Unique(addrs)
}

// startKeeper hands the bootstrap and remembered peers to the dialer.
func (n *Node) startKeeper(remembered dial.Memory) {
	n.keeper = &dial.Keeper{Dialer: dial.For(n.host), Network: n.membership, Memory: remembered, Save: n.saveRemembered}
	n.spawn(n.keeper.Remember, n.keeper.Recall)
	n.onClose(n.bootstrapping.stop)
	n.startBootstrap()
}

// startBootstrap dials the bootstrap peers in force, in place of any before.
func (n *Node) startBootstrap() {
	addrs := n.inForce().bootstrapAddrs()
	n.policy.Expect(addrs, nil)
	var work []func(context.Context)
	for _, addr := range addrs {
		report := func(err error) {
			n.warnings.setError("bootstrap "+addr.String(), "a bootstrap peer is missing, still trying: ", err)
		}
		work = append(work, func(ctx context.Context) {
			defer report(nil)
			n.keeper.Bootstrap(ctx, addr, report)
		})
	}
	n.bootstrapping.run(work...)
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
