// Package probe looks at a node from outside: as a newcomer finds it at one
// address, and as a peer does when asked.
package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/sec"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/foggara/foggara/internal/dial"
)

const (
	// addrTimeout is what one address gets before the next is tried.
	addrTimeout = 5 * time.Second
	// A name is followed through at most maxNameDepth others, to maxAddrs addresses.
	maxNameDepth = 4
	maxAddrs     = 16
)

// The steps of a visit.
const (
	Resolve   = "resolve"
	Connect   = "connect"
	Handshake = "handshake"
)

// Step is a step that has ended, with Err if it failed.
type Step struct {
	Name   string
	Took   time.Duration
	Detail string
	Err    error
}

// NewVisitor returns a host with a key and ports of its own. So no firewall lets
// it in for an earlier connection's sake, and no node takes it for a known peer.
func NewVisitor(opts ...libp2p.Option) (host.Host, error) {
	return libp2p.New(append([]libp2p.Option{
		libp2p.NoListenAddrs, libp2p.EnableRelay(), libp2p.DisableMetrics(), libp2p.UserAgent("foggara-ping"),
		libp2p.ResourceManager(&network.NullResourceManager{}), libp2p.ConnectionManager(connmgr.NullConnMgr{}),
	}, opts...)...)
}

// Visit connects h to the node at addr, which need not name a peer, and reports
// each step. The error is that of the last step.
func Visit(ctx context.Context, h host.Host, addr multiaddr.Multiaddr, report func(Step)) (network.Conn, error) {
	step := func(name string, do func() (detail string, err error)) error {
		began := time.Now()
		detail, err := do()
		report(Step{name, time.Since(began), detail, err})
		if err != nil {
			return fmt.Errorf("the %s step failed: %w", name, err)
		}
		return nil
	}
	var addrs []multiaddr.Multiaddr
	err := step(Resolve, func() (_ string, err error) {
		addrs, err = resolve(ctx, addr)
		return fmt.Sprint(addrs), err
	})
	for _, addr := range addrs {
		var conn network.Conn
		if conn, err = visitOne(ctx, h, addr, step); err == nil || ctx.Err() != nil {
			return conn, err
		}
	}
	return nil, err
}

// resolve leaves the name in an address that has TLS, whose certificate is for that name.
func resolve(ctx context.Context, addr multiaddr.Multiaddr) (addrs []multiaddr.Multiaddr, err error) {
	resolver := dial.DefaultResolver()
	_, id := peer.SplitAddr(addr)
	entries, err := resolver.ResolveDNSAddr(ctx, id, addr, maxNameDepth, maxAddrs)
	for _, entry := range entries {
		var found []multiaddr.Multiaddr
		if found, err = resolver.ResolveDNSComponent(ctx, entry, maxAddrs); len(found) > 0 && (has(entry, multiaddr.P_TLS) || has(entry, multiaddr.P_WSS)) {
			found = []multiaddr.Multiaddr{entry}
		}
		addrs = append(addrs, found...)
	}
	if len(addrs) == 0 {
		return nil, fmt.Errorf("%w: check the name and this machine's DNS", cmp.Or(err, errors.New("the name has no address")))
	}
	return addrs[:min(len(addrs), maxAddrs)], nil
}

func has(addr multiaddr.Multiaddr, code int) bool {
	_, err := addr.ValueForProtocol(code)
	return err == nil
}

// visitOne opens a plain TCP connection first, since libp2p does not tell a port
// that is closed from a handshake that fails. On QUIC the two are one exchange.
func visitOne(ctx context.Context, h host.Host, addr multiaddr.Multiaddr, step func(string, func() (string, error)) error) (conn network.Conn, failure error) {
	ctx, cancel := context.WithTimeout(ctx, addrTimeout)
	defer cancel()
	transport, id := peer.SplitAddr(addr)
	shake := sync.OnceValues(func() (network.Conn, error) { return secure(ctx, h, transport, id) })
	err := step(Connect, func() (string, error) {
		var err error
		if len(transport) >= 2 && transport[1].Code() == multiaddr.P_TCP {
			err = connectTCP(ctx, transport[:2])
		} else if _, failed := shake(); unanswered(failed) {
			err = failed
		}
		if unanswered(err) {
			err = errors.New("no answer")
		}
		if err != nil {
			err = fmt.Errorf("%s: %w: check that the node runs there and that no firewall is in the way", transport, err)
		}
		return transport.String(), err
	})
	if err != nil {
		return nil, err
	}
	err = step(Handshake, func() (_ string, err error) {
		if conn, err = shake(); unanswered(err) {
			return "", errors.New("the port is open, and nothing there speaks libp2p in time")
		} else if err != nil {
			return "", err
		}
		state := conn.ConnState()
		return strings.Join(strings.Fields(fmt.Sprint(state.Transport, " ", state.Security, " ", state.StreamMultiplexer)), ", "), nil
	})
	return conn, err
}

func connectTCP(ctx context.Context, addr multiaddr.Multiaddr) error {
	kind, hostPort, err := manet.DialArgs(addr)
	if err != nil {
		return err
	}
	conn, err := new(net.Dialer).DialContext(ctx, kind, hostPort)
	if cause, ok := errors.AsType[*net.OpError](err); ok {
		return cause.Err
	} else if err != nil {
		return err
	}
	return conn.Close()
}

func unanswered(err error) bool {
	timeout, ok := errors.AsType[net.Error](err)
	return ok && timeout.Timeout()
}

// secure learns an ID that is not given from the refusal of a made-up one.
func secure(ctx context.Context, h host.Host, addr multiaddr.Multiaddr, id peer.ID) (network.Conn, error) {
	const nobody = peer.ID("\x00\x06nobody")
	to := peer.AddrInfo{ID: cmp.Or(id, nobody), Addrs: []multiaddr.Multiaddr{addr}}
	h.Peerstore().ClearAddrs(to.ID)
	conn, err := dial.For(h).Connect(ctx, to)
	if mismatch, ok := errors.AsType[sec.ErrPeerIDMismatch](err); ok && id == "" {
		return secure(ctx, h, addr, mismatch.Actual)
	} else if ok {
		return nil, fmt.Errorf("the node there has the peer ID %s: correct the part after /p2p/", mismatch.Actual)
	}
	if report, ok := errors.AsType[*swarm.DialError](err); ok && len(report.DialErrors) > 0 {
		err = report.DialErrors[0].Cause
	}
	return conn, err
}
