package bans

import (
	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/control"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
)

// Gater returns a gater that refuses what is banned, and leaves the rest to next, if any.
func (l *List) Gater(next connmgr.ConnectionGater) connmgr.ConnectionGater { return gater{l, next} }

// Enforce closes conn if it is banned. It is for those open at a new ban, and
// for each new one, whose handshake may have passed the gater just before.
func (l *List) Enforce(conn network.Conn) {
	if l.Covers(conn.RemotePeer(), conn.RemoteMultiaddr()) {
		_ = conn.CloseWithError(network.ConnGated)
	}
}

type gater struct {
	list *List
	next connmgr.ConnectionGater
}

func (g gater) InterceptPeerDial(id peer.ID) bool {
	return !g.list.Covers(id, nil) && (g.next == nil || g.next.InterceptPeerDial(id))
}

func (g gater) InterceptAddrDial(id peer.ID, addr multiaddr.Multiaddr) bool {
	return !g.list.Covers(id, addr) && (g.next == nil || g.next.InterceptAddrDial(id, addr))
}

func (g gater) InterceptAccept(addrs network.ConnMultiaddrs) bool {
	return !g.list.Covers("", addrs.RemoteMultiaddr()) && (g.next == nil || g.next.InterceptAccept(addrs))
}

func (g gater) InterceptSecured(dir network.Direction, id peer.ID, addrs network.ConnMultiaddrs) bool {
	return !g.list.Covers(id, addrs.RemoteMultiaddr()) && (g.next == nil || g.next.InterceptSecured(dir, id, addrs))
}

func (g gater) InterceptUpgraded(conn network.Conn) (bool, control.DisconnectReason) {
	if g.next == nil {
		return true, 0
	}
	return g.next.InterceptUpgraded(conn)
}
