package node

import (
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/node/internal/bans"
)

var (
	// ErrNotConnected means that the node has no connection to a peer.
	ErrNotConnected = errors.New("not connected")
	// ErrBanned means that a ban covers a peer or its address.
	ErrBanned = errors.New("banned on this node")
	// ErrNotBanned means that no ban has exactly that target.
	ErrNotBanned = bans.ErrNotBanned
	// ErrBanTarget means that a text names nothing that can be banned.
	ErrBanTarget = bans.ErrTarget
)

// Ban keeps a peer or a range of addresses from connecting, and from being dialled.
type Ban struct {
	// Target is a peer ID, or a range such as 192.0.2.0/24.
	Target string
	// Until is when it ends, or zero for never.
	Until time.Time
}

// Disconnect closes every connection to a peer. Either side may dial again at once.
func (n *Node) Disconnect(id peer.ID) error {
	if len(n.host.Network().ConnsToPeer(id)) == 0 {
		return fmt.Errorf("%s is %w", id, ErrNotConnected)
	}
	return n.host.Network().ClosePeer(id)
}

// Ban disconnects a peer ID, an IP address or a range of addresses, and keeps it
// out for d, or with 0 until Unban. It replaces an earlier ban of the same target.
// With a home, it outlives a restart. It spares no validator.
func (n *Node) Ban(target string, d time.Duration) (Ban, error) {
	parsed, err := bans.ParseTarget(target)
	switch {
	case err != nil:
		return Ban{}, err
	case parsed.Peer == n.ID():
		return Ban{}, fmt.Errorf("%s is this node, and %w of another", parsed, ErrBanTarget)
	case d < 0:
		return Ban{}, fmt.Errorf("a ban cannot last %v: give a positive time, or 0 for no end", d)
	}
	ban := bans.Ban{Target: parsed}
	if d > 0 {
		ban.Until = time.Now().Add(d).UTC()
	}
	if err := n.bans.Add(ban); err != nil {
		return Ban{}, err
	}
	_ = n.home.recordHeld(false) // upkeep tries again
	for _, conn := range n.host.Network().Conns() {
		n.bans.Enforce(conn)
	}
	log.Infow("banned", "target", parsed, "for", d)
	return Ban{parsed.String(), ban.Until}, nil
}

// Unban lifts the ban of exactly this target.
func (n *Node) Unban(target string) error {
	parsed, err := bans.ParseTarget(target)
	if err != nil {
		return err
	}
	return n.bans.Remove(parsed)
}

// Bans returns the bans in force, sorted by target.
func (n *Node) Bans() []Ban {
	var all []Ban
	for _, ban := range n.bans.All() {
		all = append(all, Ban{ban.Target.String(), ban.Until})
	}
	return all
}

// banGater puts the bans before any other gater.
func (n *Node) banGater(c *libp2p.Config) error {
	c.ConnectionGater = n.bans.Gater(c.ConnectionGater)
	return nil
}

func (n *Node) enforceBans() {
	n.host.Network().Notify(&network.NotifyBundle{ConnectedF: func(_ network.Network, conn network.Conn) { n.bans.Enforce(conn) }})
}

// banWarnings explains a validator that would else look like any dial that fails.
func (n *Node) banWarnings() (warnings []string) {
	for _, e := range n.identity.View().Entries() {
		banned := n.bans.Covers(e.Peer, nil)
		for _, addr := range e.Addrs {
			banned = banned || n.bans.Covers("", addr)
		}
		if banned && e.Peer != n.ID() && len(n.host.Network().ConnsToPeer(e.Peer)) == 0 {
			warnings = append(warnings, fmt.Sprintf("validator %s is %v: lift the ban to reach it", label(e.Name, e.Key), ErrBanned))
		}
	}
	return warnings
}
