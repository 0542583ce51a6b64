package dial

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/wait"
)

const (
	// tick is how often a Keeper looks whether it should dial anybody.
	tick = time.Second
	// maxPause is the longest that a bootstrap peer goes without a dial.
	maxPause = 2 * time.Minute

	maxRemembered      = 64
	maxRememberedAddrs = 16
	// A node with fewer than fewMembers dials up to recallDials remembered peers
	// every few seconds. Any other dials one per RecallInterval, which mends a
	// split network whose bootstrap peers are gone.
	fewMembers     = 4
	recallDials    = 8
	recallTimeout  = 15 * time.Second
	RecallInterval = 30 * time.Second
)

// Network knows which connected peers are members of the host's network.
type Network interface {
	Members() []peer.ID // sorted
	IsMember(peer.ID) bool
	Connect(context.Context, multiaddr.Multiaddr) (peer.ID, error)
}

// Keeper keeps a host in its network. It redials bootstrap peers, and remembers
// the members that it met last, to find the network again without them.
type Keeper struct {
	Dialer  *Dialer // of a host with a Policy
	Network Network
	// Memory starts as what Save was last given.
	Memory Memory
	Save   func(Memory)

	mu sync.Mutex // guards Memory, which is never changed in place
}

// Memory is what a host keeps of its peers from one run to the next.
type Memory struct {
	Peers []peer.AddrInfo `json:"peers"`
	// Networks is where it met them; see Policy.Expect.
	Networks []netip.Prefix `json:"networks,omitempty"`
}

// Pause is the time between dials of a bootstrap peer. It is short for a node with
// few members. One with many can wait, and must, or a large network would keep
// its bootstrap peers busy with handshakes.
func Pause(failures, members int) time.Duration {
	return min(time.Duration(min(failures, 8)+1+members)*tick/4, maxPause)
}

// Bootstrap redials addr until ctx ends, since it is what joins two halves of a
// network. Each dial resolves a DNS name anew. report is told why the peer is
// missing, or nil.
func (k *Keeper) Bootstrap(ctx context.Context, addr multiaddr.Multiaddr, report func(error)) {
	_, id := peer.SplitAddr(addr)
	var last time.Time // when it was last connected or dialled
	for failures := 0; ctx.Err() == nil && id != k.Dialer.host.ID(); wait.Sleep(ctx, wait.Around(tick/2)) {
		if !k.Network.IsMember(id) {
			if time.Since(last) < Pause(failures, len(k.Network.Members())) {
				continue
			}
			reached, err := k.Network.Connect(ctx, addr)
			if err != nil {
				failures, last = failures+1, time.Now()
				// One failure says little: another of the peer's addresses may be answering.
				if ctx.Err() == nil && failures > 1 {
					report(err)
				}
				continue
			}
			id = reached // which of a peer list may be any
		}
		failures, last = 0, time.Now()
		report(nil)
	}
}

// Recall dials remembered peers until ctx ends.
func (k *Keeper) Recall(ctx context.Context) {
	var last time.Time
	for rounds := 0; ctx.Err() == nil; wait.Sleep(ctx, wait.Around(tick)) {
		members := len(k.Network.Members())
		// A lone node never gives up; one with company may be all that is left.
		pause, dials := min(time.Duration(rounds*members)*tick, RecallInterval), recallDials
		if members >= fewMembers {
			rounds, pause, dials = 0, RecallInterval, 1
		}
		if members >= maxRemembered || time.Since(last) < pause {
			continue
		}
		absent := slices.DeleteFunc(k.remembered(), func(p peer.AddrInfo) bool { return k.Network.IsMember(p.ID) })
		if len(absent) > 0 {
			rand.Shuffle(len(absent), func(i, j int) { absent[i], absent[j] = absent[j], absent[i] })
			k.Dialer.Some(ctx, absent[:min(len(absent), dials)], dials, recallTimeout)
			rounds, last = rounds+1, time.Now()
		}
	}
}

// Remember keeps the remembered peers current until ctx ends.
func (k *Keeper) Remember(ctx context.Context) {
	defer k.update()
	connected := OnConnect(k.Dialer.host, func(network.Conn) {})
	for ctx.Err() == nil {
		// A new peer takes some round trips to become a member. The first look
		// comes soon, since a node may be killed soon; the last limits the writes.
		for _, pause := range []time.Duration{tick / 10, tick / 2, 2 * tick} {
			wait.Sleep(ctx, pause)
			k.update()
		}
		select {
		case <-ctx.Done():
		case <-connected:
		case <-time.After(RecallInterval):
		}
	}
}

func (k *Keeper) remembered() []peer.AddrInfo {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Clone(k.Memory.Peers[:min(len(k.Memory.Peers), maxRemembered)])
}

// update lets a peer that is gone keep its place until a member needs it.
func (k *Keeper) update() {
	peers, changed := k.remembered(), false
	members := k.Network.Members()
	gone := func(p peer.AddrInfo) bool { _, found := slices.BinarySearch(members, p.ID); return !found }
	for _, id := range members {
		i := slices.IndexFunc(peers, func(p peer.AddrInfo) bool { return p.ID == id })
		if i < 0 && len(peers) == maxRemembered {
			if i = slices.IndexFunc(peers, gone); i < 0 {
				continue
			}
		}
		now := peer.AddrInfo{ID: id, Addrs: k.addrs(id)}
		switch {
		case len(now.Addrs) == 0:
		case i < 0:
			peers, changed = append(peers, now), true
		case peers[i].ID != id || !slices.EqualFunc(peers[i].Addrs, now.Addrs, multiaddr.Multiaddr.Equal):
			peers[i], changed = now, true
		}
	}
	networks := k.Dialer.policy.Met()
	if changed || len(members) > 0 && !slices.Equal(networks, k.Memory.Networks) {
		k.mu.Lock()
		k.Memory = Memory{peers, networks}
		k.mu.Unlock()
		k.Save(k.Memory)
	}
}

func (k *Keeper) addrs(id peer.ID) []multiaddr.Multiaddr {
	h := k.Dialer.host
	addrs := slices.DeleteFunc(h.Peerstore().Addrs(id), AnyCircuit.Equal)
	slices.SortFunc(addrs, multiaddr.Multiaddr.Compare)
	addrs = addrs[:min(len(addrs), maxRememberedAddrs-1)]
	// Behind a forwarded port, the address that worked is not one that it announces.
	for _, c := range h.Network().ConnsToPeer(id) {
		if c.Stat().Direction == network.DirOutbound && !IsCircuit(c.RemoteMultiaddr()) && !multiaddr.Contains(addrs, c.RemoteMultiaddr()) {
			return append(addrs, c.RemoteMultiaddr())
		}
	}
	return addrs
}
