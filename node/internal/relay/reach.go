package relay

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/internal/wait"
)

// headStart is how long one way to a peer has before the next is tried too.
const headStart = 500 * time.Millisecond

// reach opens the rest of a circuit that a hidden node asks of this sentry. That
// node names only the peer. The sentry finds it by itself, and passes nothing on
// until a member has proved to be there, so it is no proxy into its own network.
func (s *Service) reach(ctx context.Context, from, to peer.ID) (pipe, error) {
	if t := s.served.get(to); t != nil {
		return t.offer(ctx, from)
	}
	entry, _ := s.cfg.Store.View().LookupPeer(to)
	addrs := s.dialer.Policy().Dialable(entry.Addrs)
	relays := dial.Relays(addrs)
	ways := []func(context.Context) (pipe, error){func(ctx context.Context) (pipe, error) {
		return s.reachDirectly(ctx, from, peer.AddrInfo{ID: to, Addrs: addrs})
	}}
	if len(relays) > 0 && !slices.ContainsFunc(addrs, func(addr multiaddr.Multiaddr) bool { return !dial.IsCircuit(addr) }) {
		ways = nil // it is hidden too
	}
	for _, relay := range relays {
		ways = append(ways, func(ctx context.Context) (pipe, error) { return s.reachThrough(ctx, relay, to) })
	}
	far, failures := wait.First(ctx, len(ways), headStart, func(ctx context.Context, i int) (pipe, error) { return ways[i](ctx) }, end)
	return far, errors.Join(failures...)
}

func (s *Service) reachThrough(ctx context.Context, relay peer.AddrInfo, to peer.ID) (pipe, error) {
	conn, err := s.dialMember(ctx, relay)
	if err != nil {
		return nil, err
	}
	return s.hop(ctx, conn, to)
}

func (s *Service) reachDirectly(ctx context.Context, from peer.ID, to peer.AddrInfo) (pipe, error) {
	via, err := s.dialMember(ctx, to)
	if err != nil {
		return nil, err
	}
	if relays := dial.Relays([]multiaddr.Multiaddr{via.RemoteMultiaddr()}); len(relays) > 0 {
		return s.reachThrough(ctx, relays[0], to.ID)
	}
	leg, err := openLeg(ctx, via, stopProtocol)
	if streams.Unsupported(err) {
		return s.reachByTCP(ctx, to.ID)
	} else if err != nil {
		return nil, err
	}
	if err := askStop(ctx, leg, from); err != nil {
		return nil, err
	}
	return s.over(via, leg), nil
}

// reachByTCP is for a member that takes no circuits, as one of the first release
// does not. To it the hidden node seems to dial from the sentry's address.
func (s *Service) reachByTCP(ctx context.Context, to peer.ID) (pipe, error) {
	var addrs []multiaddr.Multiaddr
	for _, addr := range s.dialer.Policy().Dialable(s.host.Peerstore().Addrs(to)) {
		if len(addr) == 2 && addr[1].Code() == multiaddr.P_TCP {
			// Resolved once, so that the address that is checked is the one that is used.
			addrs = append(addrs, s.dialer.Resolve(ctx, to, addr)...)
		}
	}
	if addrs = multiaddr.Unique(addrs); len(addrs) == 0 {
		return nil, fmt.Errorf("%s takes no circuits, and announces no TCP address", to)
	}
	far, failures := wait.First(ctx, len(addrs), headStart, func(ctx context.Context, i int) (pipe, error) {
		at, err := manet.ToNetAddr(addrs[i])
		if err == nil {
			err = s.dialer.Probe(ctx, to, addrs[i])
		}
		if err != nil {
			return nil, err
		}
		tcp, err := new(net.Dialer).DialContext(ctx, "tcp", at.String())
		if err != nil {
			return nil, err
		}
		return tcp.(*net.TCPConn), nil
	}, end)
	return far, errors.Join(failures...)
}

func (s *Service) dialMember(ctx context.Context, to peer.AddrInfo) (network.Conn, error) {
	conn, err := s.dialer.WithRouting(s.cfg.Routing).Dial(ctx, to)
	if err != nil {
		return nil, err
	}
	return conn, s.checkMember(ctx, to.ID)
}

// checkMember waits for the network check of a connected peer.
func (s *Service) checkMember(ctx context.Context, id peer.ID) error {
	_, err := s.cfg.Members.Connect(ctx, multiaddr.StringCast("/p2p/"+id.String()))
	return err
}

// hop asks the relay at the end of via for a circuit.
func (s *Service) hop(ctx context.Context, via network.Conn, to peer.ID) (*conn, error) {
	leg, err := openLeg(ctx, via, hopProtocol)
	if err != nil {
		return nil, err
	}
	limited, err := askHop(ctx, leg, to)
	if err != nil {
		return nil, err
	}
	c := s.over(via, leg)
	c.limited = limited
	return c, nil
}

// over keeps via from being trimmed for as long as it carries leg.
func (s *Service) over(via network.Conn, leg pipe) *conn {
	return &conn{pipe: leg, via: via, tasks: s.tasks, release: s.dialer.Keep(via.RemotePeer())}
}
