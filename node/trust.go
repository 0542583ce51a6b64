package node

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
)

const (
	trustTag = "foggara/trusted"
	// trustPause lets a burst of cards or connections share one pass.
	trustPause = 50 * time.Millisecond
	// maxTrustedAddrs bounds the addresses at which one peer reserves handshakes.
	maxTrustedAddrs = 16
)

// trust keeps the limits and the connection manager in step with the validator set.
type trust struct {
	node  *Node
	fixed []peer.ID // trusted whatever the set is
	// peers are those trusted now, each with the address that it last came from.
	peers map[peer.ID][]multiaddr.Multiaddr
}

func (n *Node) startTrust() {
	t := &trust{node: n, fixed: slices.Clone(n.cfg.Trusted)}
	for _, l := range n.network.Logs {
		t.fixed = append(t.fixed, l.Writers...)
	}
	var moved atomic.Bool // a trusted peer has connected, perhaps from a new address
	connected := n.onConnect(func(c network.Conn) {
		if n.limits.Trusted(c.RemotePeer()) {
			moved.Store(true)
		}
	})
	view := n.identity.View()
	t.update(view)
	n.spawn(func(ctx context.Context) {
		for {
			select {
			case <-ctx.Done():
				return
			case <-view.Changed():
			case <-connected:
			}
			if now := n.identity.View(); moved.Swap(false) || now != view {
				view = now
				t.update(view)
			}
			n.limits.Evict(n.host)
			wait.Sleep(ctx, trustPause)
		}
	})
}

// onConnect returns a channel that is ready after any new connection. It first
// calls note, which must not block.
func (n *Node) onConnect(note func(network.Conn)) <-chan struct{} {
	connected := make(chan struct{}, 1)
	n.host.Network().Notify(&network.NotifyBundle{ConnectedF: func(_ network.Network, c network.Conn) {
		note(c)
		wait.Signal(connected)
	}})
	return connected
}

func (t *trust) update(view *peerstore.View) {
	h, entries := t.node.host, view.Entries()
	now := make(map[peer.ID][]multiaddr.Multiaddr, len(entries)+len(t.fixed))
	for _, id := range t.fixed {
		now[id] = nil
	}
	for _, e := range entries {
		if e.Peer != "" && e.State != peerstore.Invalid {
			now[e.Peer] = e.Addrs[:min(len(e.Addrs), maxTrustedAddrs)]
		}
	}
	delete(now, h.ID())

	infos := make([]peer.AddrInfo, 0, len(now))
	seen := make(map[peer.ID][]multiaddr.Multiaddr, len(now))
	for id, addrs := range now {
		// A card may hold a DNS name or a private address, so where the peer
		// last came from counts too.
		last, known := t.peers[id]
		if conns := h.Network().ConnsToPeer(id); len(conns) > 0 {
			last = []multiaddr.Multiaddr{conns[len(conns)-1].RemoteMultiaddr()}
		}
		seen[id] = last
		infos = append(infos, peer.AddrInfo{ID: id, Addrs: slices.Concat(addrs, last)})
		if !known {
			h.ConnManager().Protect(id, trustTag)
		}
	}
	for id := range t.peers {
		if _, ok := seen[id]; !ok {
			h.ConnManager().Unprotect(id, trustTag)
		}
	}
	t.peers = seen
	t.node.limits.SetTrusted(infos, len(entries))
}
