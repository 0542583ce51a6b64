package simlink

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/libp2p/go-libp2p"
)

// kernelBuffer is what quic-go asks of a real socket.
const kernelBuffer = 7 << 20

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// LoopbackOption is Option for a host that listens on a real UDP port of
// 127.0.0.1, where other processes can reach it. Faults and links still know
// the host as ip. Packets between two such hosts go through the kernel, unless
// a Link or a bandwidth is set for them. It does not work under synctest.
func (n *Net) LoopbackOption(ip netip.Addr) libp2p.Option {
	return quicOption(loopback, func(kind string, addr *net.UDPAddr) (net.PacketConn, error) {
		if kind == "udp6" || !addr.IP.IsUnspecified() && addrPort(addr).Addr() != loopback {
			return nil, fmt.Errorf("simlink: a host on %s cannot listen on %s", loopback, addr)
		}
		return n.bridge(ip, addr.Port)
	})
}

// bridge opens a real socket and a simulated one with the same port.
func (n *Net) bridge(ip netip.Addr, port int) (net.PacketConn, error) {
	conn, err := net.ListenUDP("udp4", &net.UDPAddr{IP: loopback.AsSlice(), Port: port})
	if err != nil {
		return nil, err
	}
	_ = conn.SetReadBuffer(kernelBuffer) // the kernel grants what it can
	_ = conn.SetWriteBuffer(kernelBuffer)

	n.mu.Lock()
	defer n.mu.Unlock()
	s, err := n.bind(ip, int(addrPort(conn.LocalAddr()).Port()))
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	s.real = conn
	n.bridged[s.addr.Port()] = s
	s.reader.Go(s.readKernel)
	return s, nil
}

func (s *socket) readKernel() {
	buf := make([]byte, mtu)
	for {
		size, from, err := s.real.ReadFromUDPAddrPort(buf)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		s.net.mu.Lock()
		if st := s.net.endpoints[s.addr.Addr()]; err == nil && !st.isolated {
			st.receive(s, from, buf[:size])
		}
		s.net.mu.Unlock()
	}
}

func (s *socket) writeBridged(p []byte, to netip.AddrPort) (int, error) {
	n := s.net
	n.mu.Lock()
	st := n.endpoints[s.addr.Addr()]
	var pass bool
	if peer := n.bridged[to.Port()]; peer != nil && to.Addr() == loopback {
		wire := n.admit(s, peer.addr, len(p))
		if st.limited || n.endpoints[peer.addr.Addr()].limited || n.path(s.addr.Addr(), peer.addr.Addr()).link != (Link{}) {
			n.mu.Unlock()
			return s.send(wire, p, peer.addr)
		}
		pass = wire != nil
	} else if pass = st.sockets[s.addr.Port()] == s && !st.isolated; pass {
		st.stats.SentBytes += uint64(len(p))
	}
	n.mu.Unlock()
	if !pass {
		return len(p), nil
	}
	return s.real.WriteToUDPAddrPort(p, to)
}

// visible returns a simulated address as the host on s knows it.
func (s *socket) visible(addr netip.AddrPort) netip.AddrPort {
	if s.real != nil {
		return netip.AddrPortFrom(loopback, addr.Port())
	}
	return addr
}
