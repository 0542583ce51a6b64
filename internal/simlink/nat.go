package simlink

import (
	"net"
	"net/netip"

	"github.com/libp2p/go-libp2p"
)

// NATOption is Option for a host that takes its address to be inside, and that the
// network sees at outside, on the same port and behind a Firewall.
func (n *Net) NATOption(outside, inside netip.Addr) libp2p.Option {
	n.Firewall(outside)
	return quicOption(inside, func(_ string, addr *net.UDPAddr) (net.PacketConn, error) {
		socket, err := n.ListenPacket(outside, addr.Port)
		return translated{socket, inside}, err
	})
}

type translated struct {
	net.PacketConn
	inside netip.Addr
}

func (t translated) LocalAddr() net.Addr {
	return net.UDPAddrFromAddrPort(netip.AddrPortFrom(t.inside, addrPort(t.PacketConn.LocalAddr()).Port()))
}
