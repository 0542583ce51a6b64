// Package prefertcp moves a node's QUIC connections to TCP where that gets through.
// The order of dials covers only those that the node makes itself with both
// addresses in hand. A move needs nothing of the peer but a TCP listener.
package prefertcp

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	logging "github.com/ipfs/go-log/v2"
	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"golang.org/x/sync/errgroup"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/wait"
)

const (
	// tick is how often connections are looked at, and the least age of one that is moved.
	tick = 500 * time.Millisecond
	// The pause between tries for one peer doubles, whether they fail or do not last.
	firstPause = 5 * time.Second
	maxPause   = 5 * time.Minute
	// maxPeers bounds the peers whose tries are remembered after they have left.
	maxPeers = 4096

	parallelMoves = 16
	flushTimeout  = time.Second
	dialTimeout   = 5 * time.Second
	// redialTime is how long after a move the peer's own redial may still arrive.
	redialTime = time.Second
)

var log = logging.Logger("foggara/prefertcp")

// Mover is made before the host, which takes its Gater. The zero value is ready.
type Mover struct {
	moving sync.Map // of peer.ID
}

// Gater refuses QUIC from a peer that is being moved, which would else redial and win.
func (m *Mover) Gater(next connmgr.ConnectionGater) connmgr.ConnectionGater { return gater{next, m} }

type gater struct {
	connmgr.ConnectionGater
	mover *Mover
}

func (g gater) InterceptSecured(dir network.Direction, id peer.ID, addrs network.ConnMultiaddrs) bool {
	if _, moving := g.mover.moving.Load(id); moving && dir == network.DirInbound && dial.IsQUIC(addrs.RemoteMultiaddr()) {
		return false
	}
	return g.ConnectionGater.InterceptSecured(dir, id, addrs)
}

// Config is what a Mover needs of the rest of its node.
type Config struct {
	Host     host.Host
	IsMember func(peer.ID) bool
	// Flush waits for the messages that are on their way to a peer.
	Flush func(context.Context, peer.ID)
}

type attempts struct {
	backoff wait.Backoff
	next    time.Time
}

// Run moves the connections of members until ctx ends.
func (m *Mover) Run(ctx context.Context, cfg Config) {
	var moves errgroup.Group
	moves.SetLimit(parallelMoves)
	defer func() { _ = moves.Wait() }()
	for tried := map[peer.ID]attempts{}; wait.Sleep(ctx, tick); {
		maps.DeleteFunc(tried, func(id peer.ID, a attempts) bool {
			return time.Since(a.next) > maxPause || len(tried) > maxPeers && !cfg.IsMember(id)
		})
		for _, conn := range cfg.Host.Network().Conns() {
			id := conn.RemotePeer()
			a := tried[id]
			if !dial.IsQUIC(conn.RemoteMultiaddr()) || time.Since(conn.Stat().Opened) < tick || time.Now().Before(a.next) || !cfg.IsMember(id) {
				continue
			}
			if moves.TryGo(func() error { m.move(ctx, cfg, id); return nil }) {
				a.next = time.Now().Add(a.backoff.Next(firstPause, maxPause))
				tried[id] = a
			}
		}
	}
}

// move closes QUIC before it dials, since libp2p dials no peer that is connected.
func (m *Mover) move(ctx context.Context, cfg Config, id peer.ID) {
	dialer := dial.For(cfg.Host)
	addrs := slices.DeleteFunc(cfg.Host.Peerstore().Addrs(id), func(addr multiaddr.Multiaddr) bool { return !dial.IsTCP(addr) })
	open := dialer.FirstOpen(ctx, id, addrs)
	if open == nil {
		return
	}
	if _, moving := m.moving.LoadOrStore(id, nil); moving {
		return
	}
	defer m.moving.Delete(id)
	log.Infow("moving from QUIC to TCP", "peer", id, "addr", open)
	flushing, cancel := context.WithTimeout(ctx, flushTimeout)
	cfg.Flush(flushing, id)
	cancel()
	for _, conn := range cfg.Host.Network().ConnsToPeer(id) {
		if dial.IsQUIC(conn.RemoteMultiaddr()) {
			_ = conn.Close()
		}
	}
	dialing, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if _, err := dialer.Dial(dialing, peer.AddrInfo{ID: id, Addrs: []multiaddr.Multiaddr{open}}); err == nil {
		wait.Sleep(ctx, redialTime)
	}
}
