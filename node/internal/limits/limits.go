// Package limits is a node's resource manager. It promises that no peer can use
// up what a trusted peer (a validator, a log's writer) needs.
//
// libp2p's shared pools go to whoever comes first, so none is used. Each peer
// has a share of its own, and the number of peers is bounded in two places: in
// the handshake, where trusted peers' addresses have places of their own, and
// after it, by evicting strangers. A newcomer is never refused for lack of room,
// since it may be a validator whose card has not arrived yet.
//
// New connections are held to a rate for each subnet, and not in total: a flood
// from many addresses can still fill the link or the CPU.
package limits

import (
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	rcmgr "github.com/libp2p/go-libp2p/p2p/host/resource-manager"
	"github.com/libp2p/go-libp2p/x/rate"
	"github.com/multiformats/go-multiaddr"
)

// maxHold bounds how long Hold delays a connection.
const maxHold = 5 * time.Second

// Manager is a network.ResourceManager whose limits follow SetTrusted.
type Manager struct {
	network.ResourceManager

	maxStrangers int
	trusted      atomic.Pointer[map[peer.ID]struct{}]
	fixed        atomic.Pointer[[]peer.ID]
	fixedChanged chan struct{}
	held         atomic.Pointer[chan struct{}]
	handshakes   handshakes
	streams      streamCounts

	refusedHandshakes, refusedStreams, evicted atomic.Uint64
}

// Stats counts what the limits have turned away.
type Stats struct{ RefusedHandshakes, RefusedStreams, Evicted uint64 }

// New returns a Manager under which Evict leaves maxStrangers untrusted peers.
func New(maxStrangers int) (*Manager, error) {
	m := &Manager{maxStrangers: maxStrangers, fixedChanged: make(chan struct{}, 1)}
	m.fixed.Store(new([]peer.ID))
	m.handshakes.used, m.streams.open = map[place]int{}, map[use]int{}
	var err error
	if m.handshakes.rates, err = newRates(); err != nil {
		return nil, err
	}
	m.SetTrusted(nil, 0)
	// libp2p's limits per address are fixed, count our own dials, and cannot
	// tell a validator from its neighbour; handshakes and Evict replace them.
	none := []rcmgr.ConnLimitPerSubnet{}
	m.ResourceManager, err = rcmgr.NewResourceManager(newShares(m.Trusted),
		rcmgr.WithMetricsDisabled(), rcmgr.WithLimitPerSubnet(none, none), rcmgr.WithConnRateLimiters(&rate.Limiter{}))
	return m, err
}

// SetTrusted replaces the trusted peers, with the addresses that they may come
// from. validators is the size of the set, including those not yet heard of.
func (m *Manager) SetTrusted(peers []peer.AddrInfo, validators int) {
	ids := make(map[peer.ID]struct{}, len(peers))
	for _, p := range peers {
		ids[p.ID] = struct{}{}
	}
	m.trusted.Store(&ids)
	m.handshakes.reserve(peers, validators)
}

// Trusted reports whether p was in the last SetTrusted.
func (m *Manager) Trusted(p peer.ID) bool {
	_, ok := (*m.trusted.Load())[p]
	return ok
}

// Stats returns the counts since the start.
func (m *Manager) Stats() Stats {
	return Stats{m.refusedHandshakes.Load(), m.refusedStreams.Load(), m.evicted.Load()}
}

// Hold delays new connections until release is called, so that no peer meets a
// host on which only some of the protocols are registered.
func (m *Manager) Hold() (release func()) {
	held := make(chan struct{})
	m.held.Store(&held)
	return func() {
		m.held.Store(nil)
		close(held)
	}
}

// OpenConnection implements network.ResourceManager.
func (m *Manager) OpenConnection(dir network.Direction, usefd bool, remote multiaddr.Multiaddr) (network.ConnManagementScope, error) {
	if held := m.held.Load(); held != nil {
		select {
		case <-*held:
		case <-time.After(maxHold):
		}
	}
	if dir == network.DirOutbound {
		return m.ResourceManager.OpenConnection(dir, usefd, remote)
	}
	leave, err := m.handshakes.enter(endpoint(remote))
	if err != nil {
		m.refusedHandshakes.Add(1)
		return nil, err
	}
	scope, err := m.ResourceManager.OpenConnection(dir, usefd, remote)
	if err != nil {
		leave()
		return nil, err
	}
	return &inbound{scope, sync.OnceFunc(leave)}, nil
}

// inbound holds a place among the handshakes until its peer is known.
type inbound struct {
	network.ConnManagementScope
	leave func()
}

func (c *inbound) SetPeer(p peer.ID) error {
	c.leave()
	return c.ConnManagementScope.SetPeer(p)
}

func (c *inbound) Done() {
	c.leave()
	c.ConnManagementScope.Done()
}

// subnet is the range that one party is assumed to control.
func subnet(ip netip.Addr) netip.Prefix {
	prefix, _ := ip.Prefix(min(ip.BitLen(), 56))
	return prefix
}
