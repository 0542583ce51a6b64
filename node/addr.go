package node

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/text"
)

// ParsePeerAddr parses the multiaddr of another node, which ends in /p2p/ID, or
// else is a bare /dnsaddr/NAME, whose records list nodes.
func ParsePeerAddr(s string) (multiaddr.Multiaddr, error) {
	addr, err := parseBootstrapAddr(s)
	if err == nil && manet.IsIPUnspecified(addr) {
		return nil, fmt.Errorf("%q is where that node listens, and nobody can dial it: put in the IP address or DNS name of its machine", addr)
	}
	return addr, err
}

// parseBootstrapAddr lets 0.0.0.0 pass, since a network's file may be in use with it.
// The dial of such an address fails with a warning.
func parseBootstrapAddr(s string) (multiaddr.Multiaddr, error) {
	return parseAddr(s, "/dns4/HOST/udp/4747/quic-v1/p2p/PEER_ID", checkPeerAddr)
}

func parseListenAddr(s string) (multiaddr.Multiaddr, error) {
	return parseAddr(s, "/ip4/0.0.0.0/udp/4747/quic-v1 or /ip4/0.0.0.0/tcp/4747", checkListenAddr)
}

func parseAnnounceAddr(s string) (multiaddr.Multiaddr, error) {
	return parseAddr(s, "/dns4/HOST/udp/4747/quic-v1 or /ip4/IP/tcp/4747", checkAnnounceAddr)
}

func parseAddr(s, form string, check func(multiaddr.Multiaddr) error) (multiaddr.Multiaddr, error) {
	if strings.ContainsAny(strings.TrimSpace(s), ",; \t\n") {
		return nil, fmt.Errorf("%q is several addresses in one, or holds a space: give each multiaddr by itself", s)
	}
	addr, err := multiaddr.NewMultiaddr(strings.TrimSpace(s))
	if err != nil {
		cause := err.Error()
		if _, rest, ok := strings.Cut(cause, `": `); ok {
			cause = rest // the part before it repeats s
		}
		return nil, fmt.Errorf("%q is not a multiaddr (%s): write it as %s", s, text.Clean(cause), form)
	}
	return addr, check(addr)
}

func checkPeerAddr(addr multiaddr.Multiaddr) error {
	switch transport, id := peer.SplitAddr(addr); {
	case dial.IsPeerList(addr):
		return nil
	case id == "":
		return fmt.Errorf("%q names no peer: end it in /p2p/PEER_ID, as that node gives it", addr)
	case len(transport) == 0:
		return fmt.Errorf("%q has no address: put one in front, as in /dns4/HOST/udp/4747/quic-v1", addr)
	default:
		return checkTransport(transport)
	}
}

func checkListenAddr(addr multiaddr.Multiaddr) error {
	if _, err := manet.ToIP(addr); err != nil {
		return fmt.Errorf("%q does not start with an IP address: listen on /ip4/0.0.0.0, and put a DNS name under announce", addr)
	}
	return checkOwnAddr(addr)
}

func checkAnnounceAddr(addr multiaddr.Multiaddr) error {
	if manet.IsIPUnspecified(addr) {
		return fmt.Errorf("nobody can dial %q: announce this machine's public IP address or DNS name", addr)
	}
	if slices.ContainsFunc(addr, func(c multiaddr.Component) bool { return isPort(c) && c.Value() == "0" }) {
		return fmt.Errorf("nobody can dial port 0 of %q: announce the port at which others reach this node", addr)
	}
	return checkOwnAddr(addr)
}

func checkOwnAddr(addr multiaddr.Multiaddr) error {
	if _, id := peer.SplitAddr(addr); id != "" {
		return fmt.Errorf("%q is this node's own address and needs no peer ID: remove /p2p/%s", addr, id)
	}
	return checkTransport(addr)
}

func isPort(c multiaddr.Component) bool {
	return c.Code() == multiaddr.P_TCP || c.Code() == multiaddr.P_UDP
}

// checkTransport refuses the usual slips. It lets other transports pass, since
// an application may add its own.
func checkTransport(addr multiaddr.Multiaddr) error {
	if len(addr) == 0 {
		return errors.New("a multiaddr is empty: remove it")
	}
	for i, c := range addr {
		if c.Code() == multiaddr.P_QUIC_V1 && (i == 0 || addr[i-1].Code() != multiaddr.P_UDP) {
			return fmt.Errorf("%q names no usable transport: write /udp/PORT/quic-v1, or /tcp/PORT alone", addr)
		}
	}
	switch addr[len(addr)-1].Code() {
	case multiaddr.P_UDP, multiaddr.P_QUIC:
		return fmt.Errorf("%q names no usable transport: write /quic-v1 after the UDP port", addr)
	case multiaddr.P_TLS, multiaddr.P_SNI, multiaddr.P_HTTP, multiaddr.P_HTTPS:
		return fmt.Errorf("%q names no usable transport: write /ws or /tls/ws after the TCP port", addr)
	case multiaddr.P_WS, multiaddr.P_WSS:
		if _, err := addr.ValueForProtocol(multiaddr.P_TCP); err != nil {
			return fmt.Errorf("%q has no TCP port, and WebSocket runs on TCP: end it in /tcp/PORT/ws or /tcp/PORT/tls/ws", addr)
		}
	case multiaddr.P_IP4, multiaddr.P_IP6, multiaddr.P_DNS, multiaddr.P_DNS4, multiaddr.P_DNS6:
		return fmt.Errorf("%q has no port: add /udp/4747/quic-v1 or /tcp/4747", addr)
	}
	return nil
}

func checkEach(addrs []multiaddr.Multiaddr, check func(multiaddr.Multiaddr) error) error {
	for _, addr := range addrs {
		if err := check(addr); err != nil {
			return err
		}
	}
	return nil
}

func parsePeerID(s string) (peer.ID, error) {
	id, err := peer.Decode(strings.TrimSpace(s))
	if err != nil {
		return "", fmt.Errorf("%q is not a peer ID: copy the node's ID", s)
	}
	return id, nil
}

func stringsOf[T fmt.Stringer](values []T) []string {
	var out []string
	for _, v := range values {
		out = append(out, v.String())
	}
	return out
}
