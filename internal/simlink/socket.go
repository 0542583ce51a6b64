package simlink

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/marcopolo/simnet"

	"github.com/foggara/foggara/internal/wait"
)

const (
	// On the wire a packet starts with its source and destination ports.
	headerSize = 4
	// socketBuffer is how many unread packets a socket holds before it drops.
	socketBuffer  = 2048
	firstFreePort = 32768
)

type datagram struct {
	from netip.AddrPort
	data []byte
}

// socket is a UDP socket on the simulated network.
type socket struct {
	net       *Net
	addr      netip.AddrPort
	real      *net.UDPConn // only with LoopbackOption
	reader    sync.WaitGroup
	inbox     chan datagram
	closed    chan struct{}
	closeOnce sync.Once

	mu          sync.Mutex
	deadline    time.Time
	newDeadline chan struct{}
}

// ListenPacket opens a UDP socket at ip. Port zero picks a free one.
func (n *Net) ListenPacket(ip netip.Addr, port int) (net.PacketConn, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	s, err := n.bind(ip, port)
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (n *Net) bind(ip netip.Addr, port int) (*socket, error) {
	if n.closed {
		return nil, net.ErrClosed
	}
	st := n.endpoint(ip)
	p := uint16(port)
	if p == 0 {
		for p = firstFreePort; p < 65535 && st.sockets[p] != nil; p++ {
		}
	}
	addr := netip.AddrPortFrom(ip, p)
	if st.sockets[p] != nil {
		return nil, fmt.Errorf("simlink: listen on %s: %w", addr, syscall.EADDRINUSE)
	}
	s := &socket{
		net:         n,
		addr:        addr,
		inbox:       make(chan datagram, socketBuffer),
		closed:      make(chan struct{}),
		newDeadline: make(chan struct{}, 1),
	}
	st.sockets[p] = s
	return s, nil
}

// closeSockets fails the reads of every socket at the endpoint.
func (st *endpoint) closeSockets() {
	for _, s := range st.sockets {
		s.closeOnce.Do(func() { close(s.closed) })
	}
}

// deliver hands what leaves ip's downlink to its sockets, until the network closes.
func (n *Net) deliver(ip netip.Addr, wire *simnet.SimConn) {
	buf := make([]byte, mtu)
	for {
		size, source, err := wire.ReadFrom(buf)
		if err != nil {
			return
		}
		from := netip.AddrPortFrom(addrPort(source).Addr(), binary.BigEndian.Uint16(buf))
		n.mu.Lock()
		st := n.endpoints[ip]
		if n.isCut(from.Addr(), ip) || st.contacted != nil && !st.contacted[from] {
			n.endpoints[from.Addr()].stats.CutPackets++
		} else if s := st.sockets[binary.BigEndian.Uint16(buf[2:])]; s != nil {
			st.receive(s, s.visible(from), buf[headerSize:size])
		}
		n.mu.Unlock()
	}
}

func (st *endpoint) receive(s *socket, from netip.AddrPort, data []byte) {
	select {
	case s.inbox <- datagram{from, slices.Clone(data)}:
		st.stats.ReceivedBytes += uint64(len(data))
	default:
	}
}

// admit returns the wire that takes a packet from s, or nil to drop it.
func (n *Net) admit(s *socket, to netip.AddrPort, size int) *simnet.SimConn {
	from := s.addr.Addr()
	st := n.endpoints[from]
	if st.sockets[s.addr.Port()] != s || n.endpoints[to.Addr()] == nil || headerSize+size > mtu {
		return nil
	}
	if st.contacted != nil {
		st.contacted[to] = true
	}
	if n.isCut(from, to.Addr()) {
		st.stats.CutPackets++
		return nil
	}
	if p := n.path(from, to.Addr()); p.link.Loss > 0 && p.rand.Float64() < p.link.Loss {
		st.stats.LostPackets++
		return nil
	}
	st.stats.SentBytes += uint64(size)
	return st.wire
}

func (s *socket) WriteTo(p []byte, addr net.Addr) (int, error) {
	select {
	case <-s.closed:
		return 0, net.ErrClosed
	default:
	}
	to := addrPort(addr)
	if s.real != nil {
		return s.writeBridged(p, to)
	}
	s.net.mu.Lock()
	wire := s.net.admit(s, to, len(p))
	s.net.mu.Unlock()
	return s.send(wire, p, to)
}

func (s *socket) send(wire *simnet.SimConn, p []byte, to netip.AddrPort) (int, error) {
	if wire == nil {
		return len(p), nil
	}
	var buf [mtu]byte
	binary.BigEndian.PutUint16(buf[:], s.addr.Port())
	binary.BigEndian.PutUint16(buf[2:], to.Port())
	copy(buf[headerSize:], p)
	if _, err := wire.WriteTo(buf[:headerSize+len(p)], wireAddr(to.Addr())); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (s *socket) ReadFrom(p []byte) (int, net.Addr, error) {
	for {
		s.mu.Lock()
		deadline := s.deadline
		s.mu.Unlock()
		var expired <-chan time.Time
		if !deadline.IsZero() {
			expired = time.After(time.Until(deadline))
		}
		select {
		case d := <-s.inbox:
			return copy(p, d.data), net.UDPAddrFromAddrPort(d.from), nil
		case <-s.closed:
			return 0, nil, net.ErrClosed
		case <-expired:
			return 0, nil, os.ErrDeadlineExceeded
		case <-s.newDeadline:
		}
	}
}

func (s *socket) Close() error {
	s.closeOnce.Do(func() { close(s.closed) })
	if s.real != nil {
		_ = s.real.Close()
		s.reader.Wait()
	}
	s.net.mu.Lock()
	defer s.net.mu.Unlock()
	if s.net.bridged[s.addr.Port()] == s {
		delete(s.net.bridged, s.addr.Port())
	}
	if st := s.net.endpoints[s.addr.Addr()]; st.sockets[s.addr.Port()] == s {
		delete(st.sockets, s.addr.Port())
	}
	return nil
}

func (s *socket) SetReadDeadline(t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deadline = t
	wait.Signal(s.newDeadline)
	return nil
}

func (s *socket) LocalAddr() net.Addr              { return net.UDPAddrFromAddrPort(s.visible(s.addr)) }
func (s *socket) SetDeadline(t time.Time) error    { return s.SetReadDeadline(t) }
func (s *socket) SetWriteDeadline(time.Time) error { return nil }

// quic-go warns about a socket whose buffers it cannot ask to enlarge.
func (s *socket) SetReadBuffer(int) error  { return nil }
func (s *socket) SetWriteBuffer(int) error { return nil }
