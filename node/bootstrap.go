package node

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/wait"
)

const (
	// maxBootstrap bounds each list of bootstrap addresses.
	maxBootstrap = 64
	// linkCheck is how often the node looks whether it should dial anybody.
	linkCheck = time.Second
	// maxRedialPause is the longest that a bootstrap peer goes without a dial.
	maxRedialPause = 2 * time.Minute
)

// Connect dials the node at addr, which ends in /p2p/ID, and checks that it is
// on this network. The error says which step failed.
func (n *Node) Connect(ctx context.Context, addr multiaddr.Multiaddr) error {
	_, err := n.membership.Connect(ctx, addr)
	return err
}

func (n *Node) bootstrapAddrs() []multiaddr.Multiaddr {
	addrs := slices.Concat(n.network.Bootstrap, n.cfg.Bootstrap)
	if n.cfg.Join != nil {
		addrs = append(addrs, n.cfg.Join)
	}
	return addrs
}

func (n *Node) startBootstrap() {
	addrs := n.bootstrapAddrs()
	for i, addr := range addrs {
		if _, id := peer.SplitAddr(addr); id != n.ID() && !slices.ContainsFunc(addrs[:i], addr.Equal) {
			n.spawn(func(ctx context.Context) { n.keepConnected(ctx, id, addr) })
		}
	}
}

// keepConnected redials a bootstrap peer for as long as the node runs, since it
// is what joins two halves of a network. Each dial resolves a DNS name anew.
func (n *Node) keepConnected(ctx context.Context, id peer.ID, addr multiaddr.Multiaddr) {
	topic := "bootstrap " + addr.String()
	var last time.Time // when it was last connected or dialled
	for failures := 0; ctx.Err() == nil; wait.Sleep(ctx, jitter(linkCheck/2)) {
		if !n.membership.IsMember(id) {
			if time.Since(last) < redialPause(failures, len(n.membership.Members())) {
				continue
			}
			if err := n.Connect(ctx, addr); err != nil {
				failures, last = failures+1, time.Now()
				// One failure says little: another of the peer's addresses may be answering.
				if ctx.Err() == nil && failures > 1 {
					n.warnings.set(topic, "a bootstrap peer is missing, still trying: "+err.Error())
				}
				continue
			}
		}
		failures, last = 0, time.Now()
		n.warnings.set(topic, "")
	}
}

// redialPause is short for a node with few peers. One with many can wait, and
// must, or a large network would keep its bootstrap peers busy with handshakes.
func redialPause(failures, members int) time.Duration {
	pause := time.Duration(min(failures, 8)+1) * linkCheck / 4
	return min(pause+time.Duration(members)*linkCheck/4, maxRedialPause)
}

// jitter keeps nodes that lost a peer together from dialling together.
func jitter(d time.Duration) time.Duration { return d*3/4 + rand.N(d/2) }
