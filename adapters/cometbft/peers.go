package cometbft

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/cometbft/cometbft/p2p"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/wait"
)

// removalPoll is how often the switch is asked whether it has finished with a peer.
const removalPoll = 5 * time.Millisecond

var (
	errHeldOff  = errors.New("held off after an error")
	errFull     = errors.New("no room for another peer")
	errLinked   = errors.New("the two nodes have a peering")
	errReplaced = errors.New("replaced by a newer link")
)

// peers puts links into CometBFT's switch, one for each Foggara peer.
type peers struct {
	*pair
	routes routes
	blocks *blocks

	mu      sync.Mutex
	remotes map[peer.ID]*remote
	holds   map[peer.ID]time.Time
}

func newPeers(p *pair, b *blocks) *peers {
	return &peers{pair: p, routes: routesOf(p.sw), blocks: b, remotes: map[peer.ID]*remote{}, holds: map[peer.ID]time.Time{}}
}

// serve runs a link until it ends. It reports whether CometBFT blamed the peer,
// which is then held off. The caller closes the link.
func (ps *peers) serve(ctx context.Context, id peer.ID, info p2p.DefaultNodeInfo, l link) (blamed bool) {
	r := newRemote(ctx, ps, l, info)
	defer r.end(nil)
	if err := ps.claim(id, r); err != nil {
		ps.log.Debug("Link refused", "peer", id, "err", err)
		return false
	}
	defer func() { ps.release(id, r, blamed) }()
	if err := ps.add(r); err != nil {
		ps.log.Debug("Peer not added", "peer", id, "err", err)
		return false
	}
	ps.log.Info("Added peer", "peer", r, "foggara_id", id, "channels", r.onChannels())
	r.end(l.run(r.ctx, r.deliver))

	cause := context.Cause(r.ctx)
	if errors.Is(cause, errBadMessage) {
		ps.sw.StopPeerForError(r, cause)
	} else if r.IsRunning() {
		ps.log.Info("Lost peer", "peer", r, "err", cause)
		ps.sw.StopPeerGracefully(r)
	}
	// Reactors forget a peer by its ID, so its successor must wait until they all have.
	for ps.sw.Peers().Get(r.ID()) == p2p.Peer(r) && wait.Sleep(ctx, removalPoll) {
	}
	return ps.sw.IsRunning() && (errors.Is(cause, errBadMessage) || errors.Is(cause, errStopped))
}

// claim makes r the peer's only link. A peering replaces any other, and streams
// replace streams, whose other end has evidently gone.
func (ps *peers) claim(id peer.ID, r *remote) error {
	for {
		ps.mu.Lock()
		old, err := ps.remotes[id], ps.refusalLocked(id, r.onChannels())
		if err == nil && old == nil {
			ps.remotes[id] = r
		}
		ps.mu.Unlock()
		if err != nil || old == nil {
			return err
		}
		old.end(errReplaced)
		<-old.removed
	}
}

func (ps *peers) release(id peer.ID, r *remote, blamed bool) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	delete(ps.remotes, id)
	close(r.removed)
	if now := time.Now(); blamed {
		maps.DeleteFunc(ps.holds, func(_ peer.ID, until time.Time) bool { return until.Before(now) })
		ps.holds[id] = now.Add(ps.cfg.HoldOff)
	}
}

// add does what the switch does for a peer of its own, in the same order.
func (ps *peers) add(r *remote) error {
	// The same node key may have come by CometBFT's own transport.
	for old := ps.sw.Peers().Get(r.ID()); old != nil; old = ps.sw.Peers().Get(r.ID()) {
		if old.IsRunning() {
			ps.sw.StopPeerGracefully(old)
		} else if !wait.Sleep(r.ctx, removalPoll) {
			return context.Cause(r.ctx)
		}
	}
	if !ps.sw.IsRunning() {
		return errors.New("the switch has stopped")
	}
	var p p2p.Peer = r
	for _, reactor := range ps.routes.reactors {
		p = reactor.InitPeer(p)
	}
	if err := r.Start(); err != nil {
		return err
	}
	if err := ps.sw.Peers().(*p2p.PeerSet).Add(r); err != nil {
		return errors.Join(err, r.Stop())
	}
	ps.cfg.Metrics.Peers.Add(1)
	for _, reactor := range ps.routes.reactors {
		reactor.AddPeer(p)
	}
	return nil
}

// refusal says why id can have no new link of that kind now, or is nil.
func (ps *peers) refusal(id peer.ID, onChannels bool) error {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.refusalLocked(id, onChannels)
}

func (ps *peers) refusalLocked(id peer.ID, onChannels bool) error {
	old, limits := ps.remotes[id], ps.comet.Config().P2P
	switch {
	case time.Now().Before(ps.holds[id]):
		return errHeldOff
	case onChannels:
		return nil
	case old != nil && old.onChannels():
		return errLinked
	case old != nil || ps.node.Identity().IsValidator(id) || ps.sw.IsPeerUnconditional(nodeID(id)):
		return nil
	}
	if _, streams := ps.countLocked(); streams >= limits.MaxNumInboundPeers+limits.MaxNumOutboundPeers {
		return errFull
	}
	return nil
}

func (ps *peers) count() (channels, streams int) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.countLocked()
}

func (ps *peers) countLocked() (channels, streams int) {
	for _, r := range ps.remotes {
		if r.onChannels() {
			channels++
		}
	}
	return channels, len(ps.remotes) - channels
}
