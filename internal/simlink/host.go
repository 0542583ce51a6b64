package simlink

import (
	"context"
	"fmt"
	"net"
	"net/netip"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/config"
	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	libp2pquic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/quicreuse"
	"github.com/multiformats/go-multiaddr"
	"github.com/quic-go/quic-go"
	"go.uber.org/fx"
)

// Port is where NewHost listens.
const Port = 4747

// Addr returns the address of node i, from 0 to 65535. Each lies in a private
// /24 of its own, so libp2p's per-address and per-subnet limits apply as they
// would between machines.
func Addr(i int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, byte(i >> 8), byte(i), 1})
}

// ListenAddr returns /ip4/IP/udp/PORT/quic-v1.
func ListenAddr(ip netip.Addr, port int) multiaddr.Multiaddr {
	return multiaddr.StringCast(fmt.Sprintf("/ip4/%s/udp/%d/quic-v1", ip, port))
}

type fixedSource netip.Addr

func (s fixedSource) PreferredSourceIPForDestination(*net.UDPAddr) (net.IP, error) {
	return netip.Addr(s).AsSlice(), nil
}

// Option routes a host's QUIC through the network, from ip. It sets no
// transport, listen address or manager. Hosts may share an ip on different
// ports, and a closed host's address can be used again.
func (n *Net) Option(ip netip.Addr) libp2p.Option {
	return quicOption(ip, func(kind string, addr *net.UDPAddr) (net.PacketConn, error) {
		if kind == "udp6" || !addr.IP.IsUnspecified() && addrPort(addr).Addr() != ip {
			return nil, fmt.Errorf("simlink: a host at %s cannot listen on %s", ip, addr)
		}
		return n.ListenPacket(ip, addr.Port)
	})
}

func quicOption(ip netip.Addr, listen func(string, *net.UDPAddr) (net.PacketConn, error)) libp2p.Option {
	source := func() (quicreuse.SourceIPSelector, error) { return fixedSource(ip), nil }
	return libp2p.QUICReuse(func(life fx.Lifecycle, reset quic.StatelessResetKey, token quic.TokenGeneratorKey, resources network.ResourceManager) (*quicreuse.ConnManager, error) {
		m, err := quicreuse.NewConnManager(reset, token,
			quicreuse.OverrideListenUDP(listen), quicreuse.OverrideSourceIPSelector(source),
			quicreuse.ConnContext(admitHandshake(resources)), quicreuse.VerifySourceAddress(resources.VerifySourceAddress))
		if err != nil {
			return nil, err
		}
		life.Append(fx.StopHook(m.Close))
		return m, nil
	})
}

// admitHandshake charges an inbound handshake to the resource manager, which
// libp2p does by itself only on real sockets.
func admitHandshake(resources network.ResourceManager) func(context.Context, *quic.ClientInfo) (context.Context, error) {
	return func(ctx context.Context, client *quic.ClientInfo) (context.Context, error) {
		addr, err := quicreuse.ToQuicMultiaddr(client.RemoteAddr, quic.Version1)
		if err != nil {
			return ctx, err
		}
		scope, err := resources.OpenConnection(network.DirInbound, false, addr)
		if err != nil {
			return ctx, err
		}
		context.AfterFunc(ctx, scope.Done)
		return network.WithConnManagementScope(ctx, scope), nil
	}
}

// NewHost starts a plain QUIC host on ip and Port, with no metrics, relay or
// black-hole detector. Unless opts say otherwise it has no resource or
// connection manager. A transport among them replaces its own.
func (n *Net) NewHost(ip netip.Addr, opts ...libp2p.Option) (host.Host, error) {
	unlessSet := func(cfg *config.Config) error {
		if cfg.ResourceManager == nil {
			cfg.ResourceManager = &network.NullResourceManager{}
		}
		if cfg.ConnManager == nil {
			cfg.ConnManager = connmgr.NullConnMgr{}
		}
		if cfg.ListenAddrs == nil {
			cfg.ListenAddrs = []multiaddr.Multiaddr{ListenAddr(ip, Port)}
		}
		if cfg.Transports == nil {
			return cfg.Apply(libp2p.Transport(libp2pquic.NewTransport))
		}
		return nil
	}
	return libp2p.New(
		n.Option(ip),
		libp2p.DisableMetrics(),
		libp2p.DisableRelay(),
		libp2p.UDPBlackHoleSuccessCounter(nil),
		libp2p.IPv6BlackHoleSuccessCounter(nil),
		libp2p.ChainOptions(opts...),
		unlessSet,
	)
}
