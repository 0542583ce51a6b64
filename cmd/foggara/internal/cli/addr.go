package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/foggara/foggara/internal/dial"
)

// transports is what the daemon can listen on, after an IP address.
var transports = []string{"udp/quic-v1", "tcp", "tcp/ws", "tcp/tls/ws", "tcp/wss"}

// parseAddrs parses the values of a flag, each of which may be a list with commas.
func parseAddrs(flag string, values []string, parse func(string) (multiaddr.Multiaddr, error)) (addrs []multiaddr.Multiaddr, err error) {
	for _, list := range values {
		for value := range strings.SplitSeq(list, ",") {
			addr, err := parse(strings.TrimSpace(value))
			if err != nil {
				return nil, fmt.Errorf("%s: %w", flag, err)
			}
			addrs = append(addrs, addr)
		}
	}
	return addrs, nil
}

func parseMultiaddr(value string) (multiaddr.Multiaddr, error) {
	addr, err := multiaddr.NewMultiaddr(value)
	if err != nil {
		return nil, fmt.Errorf("%w: write a multiaddr such as /ip4/192.0.2.7/udp/4747/quic-v1, and add /p2p/PEER_ID to name another node", err)
	}
	return addr, nil
}

// parseListenAddr refuses the transports that the daemon lacks. The library lets
// them pass, since an application may add its own.
func parseListenAddr(value string) (multiaddr.Multiaddr, error) {
	addr, err := parseMultiaddr(value)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, p := range addr.Protocols() {
		if !slices.Contains([]int{multiaddr.P_IP4, multiaddr.P_IP6, multiaddr.P_IP6ZONE, multiaddr.P_P2P}, p.Code) {
			names = append(names, p.Name)
		}
	}
	// The library says what is wrong with an address that starts with no IP address.
	if _, err := manet.ToIP(addr); err == nil && !slices.Contains(transports, strings.Join(names, "/")) {
		return nil, fmt.Errorf("%q names no usable transport: end it in /udp/PORT/quic-v1 or /tcp/PORT, or for WebSocket in /tcp/PORT/ws or /tcp/PORT/tls/ws", addr)
	}
	return addr, nil
}

// noteForeignAddrs warns of listen addresses that run cannot use on this machine.
// They are saved all the same, since the home may be meant for another.
func (a *app) noteForeignAddrs(listen []multiaddr.Multiaddr) {
	for _, addr := range listen {
		if dial.ScopeOf(addr) != dial.Loopback && !slices.Contains(dial.InterfaceIPs(), dial.IP(addr)) {
			a.notef("Warning: %s is not an address of this machine, so the node cannot run here. Behind NAT, listen on 0.0.0.0 and put that address under announce.", addr)
		}
	}
}
