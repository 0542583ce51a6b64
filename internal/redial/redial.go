// Package redial lets a protocol that paces its own dials skip libp2p's
// backoff, which outlasts a healed partition by minutes.
package redial

import (
	"context"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
)

// Forgive makes h forget its failed dials of id. Use it in place of
// network.WithForceDirectDial, under which a dial that races with closing the
// host panics inside libp2p.
func Forgive(h host.Host, id peer.ID) {
	if s, ok := h.Network().(interface{ Backoff() *swarm.DialBackoff }); ok {
		s.Backoff().Clear(id)
	}
}

// Connect is h.Connect, whatever the backoff.
func Connect(ctx context.Context, h host.Host, to peer.AddrInfo) error {
	Forgive(h, to.ID)
	return h.Connect(ctx, to)
}
