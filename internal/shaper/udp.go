package shaper

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
)

const (
	maxDatagram = 64 << 10
	// maxClients bounds the source addresses of one UDP proxy; further ones are ignored.
	maxClients = 256
	// socketBuffer is asked of the kernel so that a burst meets the link's queue and not the socket's.
	socketBuffer = 8 << 20
)

// UDP starts a proxy that forwards datagrams to target, from one socket for each client.
func UDP(target netip.AddrPort, path Path) (*Proxy, error) {
	front, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(anyLoopbackPort))
	if err != nil {
		return nil, fmt.Errorf("shaper: %w", err)
	}
	p := newProxy(front, front.LocalAddr().(*net.UDPAddr).AddrPort(), target, path)
	p.tasks.Go(func(context.Context) {
		clients := make(map[netip.AddrPort]func([]byte))
		readDatagrams(front, func(client netip.AddrPort, data []byte) {
			if clients[client] == nil {
				if len(clients) == maxClients {
					return
				}
				back, err := p.dialUDP(front, client)
				if err != nil {
					return
				}
				clients[client] = func(data []byte) { _, _ = back.Write(data) }
			}
			path.Forward.sendOrDrop(data, clients[client])
		})
	})
	return p, nil
}

// dialUDP opens a client's socket towards the target and carries the replies back.
func (p *Proxy) dialUDP(front *net.UDPConn, client netip.AddrPort) (*net.UDPConn, error) {
	back, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(p.target))
	if err != nil {
		return nil, err
	}
	closeWith(p.tasks.Context(), back)
	reply := func(data []byte) { _, _ = front.WriteToUDPAddrPort(data, client) }
	p.tasks.Go(func(context.Context) {
		readDatagrams(back, func(_ netip.AddrPort, data []byte) { p.path.Back.sendOrDrop(data, reply) })
	})
	return back, nil
}

// readDatagrams hands a copy of each datagram to handle until conn is closed.
// Other errors report an earlier datagram that found no listener, and pass.
func readDatagrams(conn *net.UDPConn, handle func(from netip.AddrPort, data []byte)) {
	_ = conn.SetReadBuffer(socketBuffer)
	buf := make([]byte, maxDatagram)
	for {
		n, from, err := conn.ReadFromUDPAddrPort(buf)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil {
			handle(from, bytes.Clone(buf[:n]))
		}
	}
}
