package node

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/redial"
	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/internal/wait"
)

const (
	maxRemembered      = 64
	maxRememberedAddrs = 16
	// A node with fewer than fewMembers dials up to recallDials remembered peers
	// every few seconds. Any other dials one per recallInterval, which mends a
	// split network whose bootstrap peers are gone.
	fewMembers     = 4
	recallDials    = 8
	recallInterval = 30 * time.Second
	dialTimeout    = 15 * time.Second
)

// rememberedFile is data/peers.json.
type rememberedFile struct {
	versioned
	Peers []peer.AddrInfo `json:"peers"`
}

// memory is the members that the node met last, so that it can find the network
// again without a bootstrap peer.
type memory struct {
	node *Node

	mu    sync.Mutex
	peers []peer.AddrInfo
}

// loadMemory passes over a damaged file, which holds only hints.
func (n *Node) loadMemory() (*memory, error) {
	m := &memory{node: n}
	var file rememberedFile
	switch _, err := readStored(n.home.path(peersName), &file, "it will be replaced"); {
	case errors.Is(err, ErrNewerFormat):
		return nil, err
	case err != nil:
		log.Warnw("cannot read the remembered peers", "err", err)
	default:
		m.peers = file.Peers[:min(len(file.Peers), maxRemembered)]
	}
	return m, nil
}

// record keeps the memory current until ctx ends.
func (m *memory) record(ctx context.Context) {
	defer m.update()
	connected := m.node.onConnect(func(network.Conn) {})
	for ctx.Err() == nil {
		// A new peer takes some round trips to become a member. The first look
		// comes soon, since a node may be killed soon; the last limits the writes.
		for _, pause := range []time.Duration{linkCheck / 10, linkCheck / 2, 2 * linkCheck} {
			wait.Sleep(ctx, pause)
			m.update()
		}
		select {
		case <-ctx.Done():
		case <-connected:
		case <-time.After(recallInterval):
		}
	}
}

// update lets a peer that is gone keep its place until a member needs it.
func (m *memory) update() {
	members := m.node.membership.Members()
	m.mu.Lock()
	peers := slices.Clone(m.peers)
	m.mu.Unlock()

	present := make(map[peer.ID]bool, len(members))
	for _, id := range members {
		present[id] = true
	}
	changed := false
	for _, id := range members {
		i := slices.IndexFunc(peers, func(p peer.AddrInfo) bool { return p.ID == id })
		if i < 0 && len(peers) == maxRemembered {
			if i = slices.IndexFunc(peers, func(p peer.AddrInfo) bool { return !present[p.ID] }); i < 0 {
				continue
			}
		}
		now := peer.AddrInfo{ID: id, Addrs: m.addrs(id)}
		switch {
		case len(now.Addrs) == 0:
		case i < 0:
			peers, changed = append(peers, now), true
		case peers[i].ID != id || !slices.EqualFunc(peers[i].Addrs, now.Addrs, multiaddr.Multiaddr.Equal):
			peers[i], changed = now, true
		}
	}
	if changed {
		m.mu.Lock()
		m.peers = peers
		m.mu.Unlock()
		m.save(peers)
	}
}

func (m *memory) addrs(id peer.ID) []multiaddr.Multiaddr {
	h := m.node.host
	addrs := h.Peerstore().Addrs(id)
	slices.SortFunc(addrs, multiaddr.Multiaddr.Compare)
	addrs = addrs[:min(len(addrs), maxRememberedAddrs-1)]
	// Behind a forwarded port, the address that worked is not one that it announces.
	for _, c := range h.Network().ConnsToPeer(id) {
		if c.Stat().Direction == network.DirOutbound && !slices.ContainsFunc(addrs, c.RemoteMultiaddr().Equal) {
			return append(addrs, c.RemoteMultiaddr())
		}
	}
	return addrs
}

func (m *memory) save(peers []peer.AddrInfo) {
	path := m.node.home.path(peersName)
	if path == "" {
		return
	}
	problem := ""
	if err := writeStored(path, rememberedFile{versioned{formatVersion}, peers}); err != nil {
		problem = "cannot save the remembered peers: " + err.Error()
	}
	m.node.warnings.set("remembered peers", problem)
}

// recall dials remembered peers until ctx ends.
func (m *memory) recall(ctx context.Context) {
	var last time.Time
	for rounds := 0; ctx.Err() == nil; wait.Sleep(ctx, jitter(linkCheck)) {
		members := len(m.node.membership.Members())
		// A lone node never gives up; one with company may be all that is left.
		pause, dials := min(time.Duration(rounds*members)*linkCheck, recallInterval), recallDials
		if members >= fewMembers {
			rounds, pause, dials = 0, recallInterval, 1
		}
		if members < maxRemembered && time.Since(last) >= pause && m.dial(ctx, dials) {
			rounds, last = rounds+1, time.Now()
		}
	}
}

// dial tries up to limit absent peers at once, and reports whether there were any.
func (m *memory) dial(ctx context.Context, limit int) bool {
	m.mu.Lock()
	absent := slices.Clone(m.peers)
	m.mu.Unlock()
	absent = slices.DeleteFunc(absent, func(p peer.AddrInfo) bool { return m.node.membership.IsMember(p.ID) })
	rand.Shuffle(len(absent), func(i, j int) { absent[i], absent[j] = absent[j], absent[i] })

	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	var dials sync.WaitGroup
	for _, p := range absent[:min(len(absent), limit)] {
		dials.Go(func() {
			if err := redial.Connect(ctx, m.node.host, p); err != nil {
				log.Debugw("cannot reach a remembered peer", "peer", p.ID, "err", text.Clean(err.Error()))
			}
		})
	}
	dials.Wait()
	return len(absent) > 0
}
