// Package simlink carries real QUIC between libp2p hosts over in-memory links
// that have latency, jitter, loss and limited bandwidth, and that can be cut.
//
// Each address has one uplink and one downlink (simnet's, with FQ-CoDel),
// shared by all its sockets. It runs on the real clock and inside a
// testing/synctest bubble. It carries no TCP, and opens no real socket unless
// LoopbackOption asks for one.
package simlink

import (
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/marcopolo/simnet"
)

const (
	// DefaultBandwidth is an address's bandwidth, in bit/s, unless one is set.
	DefaultBandwidth = 1_000_000_000

	mtu = 1500
)

// Link describes one direction between two addresses.
type Link struct {
	// Latency is the one-way delay.
	Latency time.Duration
	// Jitter adds between zero and this much to each packet, without reordering.
	Jitter time.Duration
	// Loss is the share of packets lost, from 0 to 1.
	Loss float64
}

// Config describes a new network.
type Config struct {
	// Link applies to every pair of addresses until SetLink changes it.
	Link Link
	// Bandwidth is in bit/s, per address and direction. Zero is DefaultBandwidth.
	Bandwidth int
	// Burst is how much idle time a link may make up for at once. Zero is one
	// packet, which is exact in virtual time. Real timers fire late, so a fast
	// link on the real clock needs a few milliseconds to reach its bandwidth.
	Burst time.Duration
	// Seed fixes each path's sequence of loss and jitter draws.
	Seed uint64
}

// Stats counts one address's UDP traffic.
type Stats struct {
	// SentBytes went into the uplink, and ReceivedBytes reached a socket.
	SentBytes, ReceivedBytes uint64
	// LostPackets counts this address's packets that Link.Loss took.
	LostPackets uint64
	// CutPackets counts this address's packets that a cut or firewall stopped.
	CutPackets uint64
}

// Net is a simulated network. It is safe for concurrent use.
type Net struct {
	cfg Config
	sim simnet.Simnet
	wg  sync.WaitGroup

	mu        sync.Mutex // never held while a packet is handed on, which may block
	closed    bool
	endpoints map[netip.Addr]*endpoint
	paths     map[pair]*path
	bridged   map[uint16]*socket // by real loopback port
}

type pair struct{ from, to netip.Addr }

// endpoint is everything at one address.
type endpoint struct {
	wire      *simnet.SimConn
	sockets   map[uint16]*socket
	limited   bool // a bandwidth was asked for
	isolated  bool
	contacted map[netip.AddrPort]bool // nil without a firewall
	stats     Stats
}

// path is one direction between two addresses.
type path struct {
	link    Link
	cut     bool
	rand    *rand.Rand
	arrival time.Time // of the latest packet, which the next may not overtake
}

// New starts a network. Under synctest, create and close it inside the bubble.
func New(cfg Config) *Net {
	n := &Net{
		cfg:       cfg,
		endpoints: map[netip.Addr]*endpoint{},
		paths:     map[pair]*path{},
		bridged:   map[uint16]*socket{},
	}
	n.sim.LatencyFunc = n.delay
	n.sim.Start()
	return n
}

// Close stops the network and waits for its goroutines. Close the hosts first.
func (n *Net) Close() error {
	n.mu.Lock()
	n.closed = true
	for _, s := range n.endpoints {
		s.closeSockets()
	}
	n.mu.Unlock()
	n.sim.Close()
	n.wg.Wait()
	return nil
}

// Stats returns the traffic of ip so far.
func (n *Net) Stats(ip netip.Addr) Stats {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.endpoint(ip).stats
}

func (n *Net) endpoint(ip netip.Addr) *endpoint {
	s := n.endpoints[ip]
	if s == nil {
		s = &endpoint{sockets: map[uint16]*socket{}}
		n.endpoints[ip] = s
		n.shape(ip, s, n.cfg.Bandwidth)
	}
	return s
}

// shape gives s new queues. The old ones drain at their old rate.
func (n *Net) shape(ip netip.Addr, s *endpoint, bitsPerSecond int) {
	if n.closed {
		return
	}
	s.limited = bitsPerSecond > 0
	if !s.limited {
		bitsPerSecond = DefaultBandwidth
	}
	// simnet takes its burst size from the MTU.
	burst := max(mtu, int(float64(bitsPerSecond)/8*n.cfg.Burst.Seconds()))
	l := simnet.LinkSettings{BitsPerSecond: bitsPerSecond, MTU: burst}
	wire := n.sim.NewEndpoint(wireAddr(ip), simnet.NodeBiDiLinkSettings{Uplink: l, Downlink: l})
	s.wire = wire
	n.wg.Go(func() { n.deliver(ip, wire) })
}

// delay is the latency of one packet, between the uplink and the downlink.
func (n *Net) delay(packet *simnet.Packet) time.Duration {
	n.mu.Lock()
	defer n.mu.Unlock()
	p := n.path(addrPort(packet.From).Addr(), addrPort(packet.To).Addr())
	d := p.link.Latency
	if p.link.Jitter > 0 {
		d += time.Duration(p.rand.Int64N(int64(p.link.Jitter)))
	}
	now := time.Now()
	d = max(d, p.arrival.Sub(now))
	p.arrival = now.Add(d)
	return d
}

// wireAddr is the one simnet endpoint behind all the sockets at ip.
func wireAddr(ip netip.Addr) *net.UDPAddr { return &net.UDPAddr{IP: ip.AsSlice()} }

func (n *Net) path(from, to netip.Addr) *path {
	p := n.paths[pair{from, to}]
	if p == nil {
		var stream uint64
		for _, b := range append(from.AsSlice(), to.AsSlice()...) {
			stream = stream<<8 | uint64(b)
		}
		p = &path{link: n.cfg.Link, rand: rand.New(rand.NewPCG(n.cfg.Seed, stream))}
		n.paths[pair{from, to}] = p
	}
	return p
}

func addrPort(a net.Addr) netip.AddrPort {
	ap := a.(*net.UDPAddr).AddrPort()
	return netip.AddrPortFrom(ap.Addr().Unmap(), ap.Port())
}
