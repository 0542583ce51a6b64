package dial

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/multiformats/go-multiaddr"
	madns "github.com/multiformats/go-multiaddr-dns"

	"github.com/foggara/foggara/internal/wait"
)

// A name is followed through at most maxNameDepth others, to maxEntries addresses.
const (
	maxNameDepth = 4
	maxEntries   = 64
)

// ErrNoEntry means that a DNS name led to no address.
var ErrNoEntry = errors.New("found no address")

// IsPeerList reports whether addr is a bare /dnsaddr/NAME, whose records name the peers.
func IsPeerList(addr multiaddr.Multiaddr) bool {
	return len(addr) == 1 && addr[0].Code() == multiaddr.P_DNSADDR
}

func (d *Dialer) resolver() network.MultiaddrDNSResolver {
	if d.policy != nil && d.policy.Resolver != nil {
		return d.policy.Resolver
	}
	return DefaultResolver()
}

// DefaultResolver returns the resolver of a host that was given none.
func DefaultResolver() network.MultiaddrDNSResolver {
	return swarm.ResolverFromMaDNS{Resolver: madns.DefaultResolver}
}

// Peers returns the entries of a peer list that name another peer, in random order.
func (d *Dialer) Peers(ctx context.Context, list multiaddr.Multiaddr) ([]multiaddr.Multiaddr, error) {
	entries, _ := d.resolver().ResolveDNSAddr(ctx, "", list, maxNameDepth, maxEntries)
	entries = slices.DeleteFunc(entries, func(entry multiaddr.Multiaddr) bool {
		_, id := peer.SplitAddr(entry)
		return id == "" || id == d.host.ID()
	})
	if len(entries) == 0 {
		return nil, fmt.Errorf("%w of another peer: the TXT records of _dnsaddr.%s must read dnsaddr=MULTIADDR/p2p/PEER_ID", ErrNoEntry, list[0].Value())
	}
	rand.Shuffle(len(entries), func(i, j int) { entries[i], entries[j] = entries[j], entries[i] })
	return entries, nil
}

// Probe checks that a connected peer answers at addr itself, since any of its
// addresses satisfies a dial. It fails as a dial does.
func (d *Dialer) Probe(ctx context.Context, id peer.ID, addr multiaddr.Multiaddr) error {
	sw, ok := d.host.Network().(*swarm.Swarm)
	if !ok || d.policy == nil && madns.Matches(addr) || d.policy.hides(id) {
		return nil // the host's resolver is not known, or its sentry picks the address
	}
	addrs := d.Resolve(ctx, id, addr)
	for _, conn := range sw.ConnsToPeer(id) {
		if multiaddr.Contains(addrs, conn.RemoteMultiaddr()) {
			return nil
		}
	}
	failure := &swarm.DialError{Peer: id, Cause: swarm.ErrNoGoodAddresses}
	for _, addr := range addrs {
		err := probe(ctx, sw, id, addr)
		if err == nil {
			return nil
		}
		failure.DialErrors = append(failure.DialErrors, swarm.TransportError{Address: addr, Cause: err})
	}
	return failure
}

// FirstOpen probes a few of the direct addresses that a connected peer gave, all at
// once. It returns the first at which the peer answers, or nil.
func (d *Dialer) FirstOpen(ctx context.Context, id peer.ID, addrs []multiaddr.Multiaddr) multiaddr.Multiaddr {
	addrs = slices.DeleteFunc(slices.Clone(d.policy.Dialable(addrs)), IsCircuit)
	if len(addrs) == 0 {
		return nil
	}
	open, _ := wait.First(ctx, min(len(addrs), parallelDials), 0, func(ctx context.Context, i int) (multiaddr.Multiaddr, error) {
		return addrs[i], d.Probe(ctx, id, addrs[i])
	}, nil)
	return open
}

func probe(ctx context.Context, sw *swarm.Swarm, id peer.ID, addr multiaddr.Multiaddr) error {
	way := sw.TransportForDialing(addr)
	if way == nil {
		return swarm.ErrNoTransport
	}
	if !sw.CanDial(id, addr) {
		return swarm.ErrNoGoodAddresses
	}
	ctx, cancel := context.WithTimeout(ctx, silentTimeout)
	defer cancel()
	conn, err := way.Dial(ctx, addr, id)
	if err == nil {
		_ = conn.Close()
	}
	return err
}

// Resolve takes the steps that libp2p takes before a dial, and keeps to itself.
func (d *Dialer) Resolve(ctx context.Context, id peer.ID, addr multiaddr.Multiaddr) (resolved []multiaddr.Multiaddr) {
	sw, ok := d.host.Network().(*swarm.Swarm)
	if !ok || IsCircuit(addr) {
		return []multiaddr.Multiaddr{addr}
	}
	entries := []multiaddr.Multiaddr{addr}
	if addr[0].Code() == multiaddr.P_DNSADDR {
		entries, _ = d.resolver().ResolveDNSAddr(ctx, id, addr, maxNameDepth, maxEntries)
	}
	for _, entry := range entries {
		entry, _ = peer.SplitAddr(entry)
		if way, ok := sw.TransportForDialing(entry).(transport.Resolver); ok {
			if named, _ := way.Resolve(ctx, entry); len(named) > 0 {
				entry = named[0] // with the name that TLS is to ask for
			}
		}
		found, _ := d.resolver().ResolveDNSComponent(ctx, entry, maxEntries)
		resolved = append(resolved, found...)
	}
	return resolved
}
