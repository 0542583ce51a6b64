package relay

import (
	"context"

	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	madns "github.com/multiformats/go-multiaddr-dns"

	"github.com/foggara/foggara/internal/dial"
)

// hidingGater lets a hidden node dial its sentries, and all others through them.
type hidingGater struct {
	connmgr.ConnectionGater
	sentries *sentries
}

func (g hidingGater) InterceptAddrDial(id peer.ID, addr multiaddr.Multiaddr) bool {
	allowed := addr.Equal(dial.AnyCircuit)
	if g.sentries.has(id) {
		allowed = g.sentries.leadsTo(id, addr)
	}
	return allowed && g.ConnectionGater.InterceptAddrDial(id, addr)
}

// hidingResolver looks up only the sentries' names. Whoever serves another peer's
// name would see where the question comes from.
type hidingResolver struct {
	network.MultiaddrDNSResolver
	sentries *sentries
}

func (r hidingResolver) ResolveDNSAddr(ctx context.Context, id peer.ID, addr multiaddr.Multiaddr, depth, limit int) ([]multiaddr.Multiaddr, error) {
	if !r.sentries.has(id) {
		return nil, nil
	}
	return r.MultiaddrDNSResolver.ResolveDNSAddr(ctx, id, addr, depth, limit)
}

func (r hidingResolver) ResolveDNSComponent(ctx context.Context, addr multiaddr.Multiaddr, limit int) ([]multiaddr.Multiaddr, error) {
	if madns.Matches(addr) && !r.sentries.names(addr) {
		return nil, nil
	}
	return r.MultiaddrDNSResolver.ResolveDNSComponent(ctx, addr, limit)
}
