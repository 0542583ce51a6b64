package testnet

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
)

const (
	firstPort = 4747
	// Loopback ports come from below the range that kernels hand to outgoing
	// connections, so that none takes a port while its node is down.
	lowestFreePort, freePorts = 10240, 22528
)

// place is where one node runs.
type place struct {
	host string // the start of a multiaddr, as others dial it
	bind string // the same, as the node listens
	port int
}

func (p place) loopback() bool { return p.host == p.bind }

func (p place) addrs(host string) []multiaddr.Multiaddr {
	return []multiaddr.Multiaddr{
		multiaddr.StringCast(fmt.Sprintf("%s/udp/%d/quic-v1", host, p.port)),
		multiaddr.StringCast(fmt.Sprintf("%s/tcp/%d", host, p.port)),
	}
}

func withID(addr multiaddr.Multiaddr, id peer.ID) multiaddr.Multiaddr {
	return addr.Encapsulate(multiaddr.StringCast("/p2p/" + id.String()))
}

var dnsName = regexp.MustCompile(`^([a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z0-9_][a-z0-9_-]{0,62}\.?$`)

// A last label of digits alone is a mistyped IP address.
var endsInNumber = regexp.MustCompile(`(^|\.)[0-9]+\.?$`)

// parseHost reads an IP address or DNS name, with or without a port.
func parseHost(s string) (place, error) {
	var p place
	name := strings.ToLower(strings.TrimSpace(s))
	if host, port, err := net.SplitHostPort(name); err == nil {
		if p.port, err = strconv.Atoi(port); err != nil || p.port < 1 || p.port > 65535 {
			return p, fmt.Errorf("host %q has no valid port: write HOST or HOST:PORT, with a port from 1 to 65535", s)
		}
		name = host
	}
	if name == "localhost" {
		name = "127.0.0.1"
	}
	ip, err := netip.ParseAddr(strings.Trim(name, "[]"))
	switch ip = ip.Unmap(); {
	case err != nil && dnsName.MatchString(name) && !endsInNumber.MatchString(name) && len(name) <= 253:
		p.host, p.bind = "/dns4/"+name, "/ip4/0.0.0.0"
	case err != nil || ip.IsUnspecified() || ip.IsMulticast() || ip.Zone() != "":
		return p, fmt.Errorf("host %q cannot be dialled: write an IP address or a DNS name, as HOST or HOST:PORT", s)
	case ip.Is4():
		p.host, p.bind = "/ip4/"+ip.String(), "/ip4/0.0.0.0"
	default:
		p.host, p.bind = "/ip6/"+ip.String(), "/ip6/::"
	}
	if ip.IsLoopback() {
		p.bind = p.host
	}
	return p, nil
}

// assign deals count nodes out to the hosts in turn. Nodes that share a host
// get consecutive ports, or free ones on loopback.
func assign(hosts []string, count int) ([]place, error) {
	if len(hosts) == 0 {
		hosts = []string{"127.0.0.1"}
	}
	if len(hosts) > count {
		return nil, fmt.Errorf("%d hosts for %d nodes: name fewer hosts, or ask for more nodes", len(hosts), count)
	}
	places := make([]place, count)
	taken := map[place]bool{}
	for i := range places {
		p, err := parseHost(hosts[i%len(hosts)])
		if err != nil {
			return nil, err
		}
		switch {
		case p.port == 0 && p.loopback():
			if p.port, err = freePort(p, taken); err != nil {
				return nil, err
			}
		case p.port == 0:
			p.port = firstPort
		case taken[p] && i < len(hosts):
			return nil, fmt.Errorf("host %q is used twice: give each node its own port", hosts[i])
		}
		for taken[p] {
			p.port++
		}
		if p.port > 65535 {
			return nil, fmt.Errorf("host %q runs out of ports: start at a lower one", hosts[i%len(hosts)])
		}
		places[i], taken[p] = p, true
	}
	return places, nil
}

func freePort(p place, taken map[place]bool) (int, error) {
	var last error
	for range 200 {
		if p.port = lowestFreePort + rand.IntN(freePorts); taken[p] {
			continue
		}
		if last = probe(net.JoinHostPort(p.host[len("/ip4/"):], strconv.Itoa(p.port))); last == nil {
			return p.port, nil
		}
	}
	return 0, fmt.Errorf("no free port on loopback: %w", last)
}

func probe(addr string) error {
	stream, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	packets, err := net.ListenPacket("udp", addr)
	if err == nil {
		err = packets.Close()
	}
	return errors.Join(err, stream.Close())
}
