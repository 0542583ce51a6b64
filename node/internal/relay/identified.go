package relay

import (
	"context"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/wait"
)

// maxListen bounds the addresses kept of one peer.
const maxListen = 16

// identity is what a peer that this node dialled, and that can relay, told it.
type identity struct {
	conn     network.Conn
	listen   []multiaddr.Multiaddr
	observed multiaddr.Multiaddr // where it sees this node
}

// identified holds an identity for each such peer that is connected.
type identified struct {
	news chan struct{} // ready after a change

	mu     sync.Mutex
	byPeer map[peer.ID]identity
}

func (d *identified) of(id peer.ID) identity {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.byPeer[id]
}

func (d *identified) list() (all []identity) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, each := range d.byPeer {
		all = append(all, each)
	}
	return all
}

func (d *identified) follow(ctx context.Context, events event.Subscription) {
	defer events.Close()
	for {
		select {
		case <-ctx.Done():
			return
		case e := <-events.Out():
			d.note(e)
		}
	}
}

func (d *identified) note(e any) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch e := e.(type) {
	case event.EvtPeerConnectednessChanged:
		if held, ok := d.byPeer[e.Peer]; ok && held.conn.IsClosed() {
			delete(d.byPeer, e.Peer)
		}
	case event.EvtPeerIdentificationCompleted:
		if e.Conn.Stat().Direction == network.DirOutbound && !e.Conn.IsClosed() && !dial.IsCircuit(e.Conn.RemoteMultiaddr()) && slices.Contains(e.Protocols, tunnelProtocol) {
			d.byPeer[e.Peer] = identity{e.Conn, slices.Clone(e.ListenAddrs[:min(len(e.ListenAddrs), maxListen)]), e.ObservedAddr}
			wait.Signal(d.news)
		}
	}
}
