package limits

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
)

const (
	// TrustTag is what trusted peers are protected under in the connection manager.
	TrustTag = "foggara/trusted"
	// trustPause lets a burst of cards or connections share one pass.
	trustPause = 50 * time.Millisecond
	// maxTrustedAddrs bounds the addresses at which one peer reserves handshakes.
	maxTrustedAddrs = 16
)

// trust keeps the limits and the connection manager in step with the validator set.
type trust struct {
	limits *Manager
	host   host.Host
	// peers are those trusted now, each with the address that it last came from.
	peers map[peer.ID][]multiaddr.Multiaddr
}

// SetFixed replaces the peers that Trust trusts whatever the set is.
func (m *Manager) SetFixed(ids []peer.ID) {
	m.fixed.Store(&ids)
	wait.Signal(m.fixedChanged)
}

// Trust trusts the store's validators and the fixed peers. The task that it
// returns follows changes to the set, and evicts strangers past the limit.
func (m *Manager) Trust(h host.Host, store *peerstore.Store) func(context.Context) {
	t := &trust{limits: m, host: h}
	var moved atomic.Bool // a trusted peer has connected, perhaps from a new address
	connected := dial.OnConnect(h, func(c network.Conn) {
		if m.Trusted(c.RemotePeer()) {
			moved.Store(true)
		}
	})
	view := store.View()
	t.update(view)
	return func(ctx context.Context) {
		for {
			select {
			case <-ctx.Done():
				return
			case <-view.Changed():
			case <-connected:
			case <-m.fixedChanged:
				moved.Store(true)
			}
			if now := store.View(); moved.Swap(false) || now != view {
				view = now
				t.update(view)
			}
			m.Evict(h)
			wait.Sleep(ctx, trustPause)
		}
	}
}

func (t *trust) update(view *peerstore.View) {
	h, entries := t.host, view.Entries()
	now := make(map[peer.ID][]multiaddr.Multiaddr, len(entries))
	for _, id := range *t.limits.fixed.Load() {
		now[id] = nil
	}
	for _, e := range entries {
		if e.Peer != "" && e.State != peerstore.Invalid {
			now[e.Peer] = e.Addrs[:min(len(e.Addrs), maxTrustedAddrs)]
		}
	}
	// Their relays carry their peerings.
	for _, addrs := range slices.Collect(maps.Values(now)) {
		for _, relay := range dial.Relays(addrs) {
			if _, known := now[relay.ID]; !known {
				now[relay.ID] = relay.Addrs
			}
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
			h.ConnManager().Protect(id, TrustTag)
		}
	}
	for id := range t.peers {
		if _, ok := seen[id]; !ok {
			h.ConnManager().Unprotect(id, TrustTag)
		}
	}
	t.peers = seen
	t.limits.SetTrusted(infos, len(entries))
}
