package main

import (
	"context"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	libp2pquic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/protocols/flow"
)

// transport is what a node listens on. Nodes that listen on nothing else can dial nothing else.
type transport struct {
	name   string
	listen multiaddr.Multiaddr
	option libp2p.Option
}

var (
	// Plain TCP hosts get Foggara's yamux settings, so that the transport is the same.
	tcpTransport = transport{
		name: "TCP", listen: multiaddr.StringCast("/ip4/127.0.0.1/tcp/0"),
		option: libp2p.ChainOptions(libp2p.Transport(tcp.NewTCPTransport, tcp.DisableReuseport()), flow.Muxer()),
	}
	quicTransport = transport{
		name: "QUIC", listen: multiaddr.StringCast("/ip4/127.0.0.1/udp/0/quic-v1"),
		option: libp2p.Transport(libp2pquic.NewTransport),
	}
	transports = []transport{tcpTransport, quicTransport}
)

// newHosts starts plain libp2p hosts, free of the cost of limits and metrics.
func newHosts(e *env, t transport, n int) ([]host.Host, error) {
	hosts := make([]host.Host, n)
	closeAllLater(e, hosts)
	return hosts, parallel(n, func(i int) error {
		h, err := libp2p.New(t.option, libp2p.ListenAddrs(t.listen), libp2p.DisableRelay(), libp2p.DisableMetrics(),
			libp2p.ResourceManager(&network.NullResourceManager{}), libp2p.ConnectionManager(connmgr.NullConnMgr{}))
		if err == nil {
			hosts[i] = h
		}
		return err
	})
}

// closeAllLater closes, in parallel, whichever of all exist when the trial ends.
func closeAllLater[T interface {
	comparable
	Close() error
}](e *env, all []T) {
	e.cleanup(func() {
		_ = parallel(len(all), func(i int) error {
			var none T
			if all[i] != none {
				_ = all[i].Close()
			}
			return nil
		})
	})
}

func connectHosts(ctx context.Context, hosts []host.Host, edges [][2]int) error {
	return parallel(len(edges), func(i int) error {
		from, to := hosts[edges[i][0]], hosts[edges[i][1]]
		return from.Connect(ctx, peer.AddrInfo{ID: to.ID(), Addrs: to.Addrs()})
	})
}
