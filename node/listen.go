package node

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"strconv"
	"syscall"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/dial"
)

// DefaultPort is the UDP and TCP port of a new home, if it is free.
const DefaultPort = 4747

// ErrPortInUse means that something else listens on one of the node's addresses.
var ErrPortInUse = errors.New("the port is already in use")

// listen fails if any address does, where libp2p is content with one that works.
func listen(nw network.Network, addrs []multiaddr.Multiaddr) error {
	sw, ok := nw.(*swarm.Swarm)
	if !ok {
		return nw.Listen(addrs...)
	}
	for i, addr := range addrs {
		if slices.ContainsFunc(addrs[:i], addr.Equal) {
			continue
		}
		if err := sw.AddListenAddr(addr); err != nil {
			return listenError(addr.String(), err)
		}
	}
	return nil
}

// listenError explains why the node cannot listen on addr.
func listenError(addr string, err error) error {
	const windowsAddrInUse = syscall.Errno(10048)
	remedy := "check the address"
	switch {
	case errors.Is(err, syscall.EADDRINUSE), runtime.GOOS == "windows" && errors.Is(err, windowsAddrInUse):
		err, remedy = ErrPortInUse, "stop what uses it, or name another port"
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		remedy = "use an address of this machine, or 0.0.0.0, and put a public one under announce"
	case errors.Is(err, fs.ErrPermission):
		remedy = "choose a port above 1023"
	case errors.Is(err, swarm.ErrNoTransport):
		remedy = "end it in /udp/PORT/quic-v1 or /tcp/PORT, or for WebSocket in /tcp/PORT/ws"
	}
	return fmt.Errorf("cannot listen on %s: %w; %s", addr, err, remedy)
}

func quicAddr(ip string, port int) multiaddr.Multiaddr {
	return multiaddr.StringCast(ip + "/udp/" + strconv.Itoa(port) + "/quic-v1")
}

func tcpAddr(ip string, port int) multiaddr.Multiaddr {
	return multiaddr.StringCast(ip + "/tcp/" + strconv.Itoa(port))
}

// everywhere returns where a node listens by default. That is IPv6 too only where
// it must be, since a firewall's rules often cover IPv4 alone.
func everywhere() []string {
	if onlyIPv6() {
		return []string{"/ip4/0.0.0.0", "/ip6/::"}
	}
	return []string{"/ip4/0.0.0.0"}
}

// onlyIPv6 reports whether other machines can reach this one by IPv6, and only so.
func onlyIPv6() bool {
	ips := slices.DeleteFunc(dial.InterfaceIPs(), func(ip netip.Addr) bool { return !ip.IsGlobalUnicast() })
	return len(ips) > 0 && !slices.ContainsFunc(ips, netip.Addr.Is4)
}

// listenAnywhere listens on port or else on any, with each transport that the
// host has. It does not probe first, so nodes that start together cannot collide.
func listenAnywhere(nw network.Network, port int) ([]multiaddr.Multiaddr, error) {
	for _, ip := range everywhere() {
		for _, on := range []func(string, int) multiaddr.Multiaddr{quicAddr, tcpAddr} {
			err := listen(nw, []multiaddr.Multiaddr{on(ip, port)})
			if errors.Is(err, ErrPortInUse) {
				err = listen(nw, []multiaddr.Multiaddr{on(ip, 0)})
			}
			if err != nil && !errors.Is(err, swarm.ErrNoTransport) {
				return nil, err
			}
			// The others try the number that QUIC got: one port is easier to remember.
			for _, addr := range nw.ListenAddresses() {
				if udp, err := addr.ValueForProtocol(multiaddr.P_UDP); err == nil {
					port, _ = strconv.Atoi(udp)
				}
			}
		}
	}
	addrs := slices.Clone(nw.ListenAddresses())
	slices.SortFunc(addrs, func(a, b multiaddr.Multiaddr) int { return len(b) - len(a) })
	return addrs, nil
}

// freeListenAddrs finds a port that is free now for both UDP and TCP.
func freeListenAddrs() ([]multiaddr.Multiaddr, error) {
	const tries = 16
	var err error
	for try, port := 0, DefaultPort; try < tries; try, port = try+1, 0 {
		var udp *net.UDPConn
		if udp, err = net.ListenUDP("udp4", &net.UDPAddr{Port: port}); err != nil {
			continue
		}
		got := udp.LocalAddr().(*net.UDPAddr).Port
		var tcp *net.TCPListener
		tcp, err = net.ListenTCP("tcp4", &net.TCPAddr{Port: got})
		_ = udp.Close()
		if err == nil {
			var addrs []multiaddr.Multiaddr
			for _, ip := range everywhere() {
				addrs = append(addrs, quicAddr(ip, got), tcpAddr(ip, got))
			}
			return addrs, tcp.Close()
		}
	}
	return nil, fmt.Errorf("cannot find a free port (%w): name another port", err)
}
