package relay

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/streams"
)

// circuits is the libp2p transport for /p2p-circuit. libp2p's own cannot dial
// through a tunnel, and lets a hung relay hold up dials through the others.
type circuits struct {
	upgrader  transport.Upgrader
	resources network.ResourceManager
	service   atomic.Pointer[Service] // nil until the node has started

	listening sync.Once
	arrivals  chan *conn
}

func (t *circuits) option() libp2p.Option {
	return libp2p.Transport(func(upgrader transport.Upgrader, resources network.ResourceManager) *circuits {
		t.upgrader, t.resources, t.arrivals = upgrader, resources, make(chan *conn)
		return t
	})
}

func (*circuits) Protocols() []int                                      { return []int{multiaddr.P_CIRCUIT} }
func (*circuits) Proxy() bool                                           { return true }
func (*circuits) CanDial(addr multiaddr.Multiaddr) bool                 { return dial.IsCircuit(addr) }
func (*circuits) SkipResolve(context.Context, multiaddr.Multiaddr) bool { return true }

func (t *circuits) Dial(ctx context.Context, addr multiaddr.Multiaddr, to peer.ID) (_ transport.CapableConn, err error) {
	s := t.service.Load()
	if s == nil {
		return nil, errors.New("the node is still starting")
	}
	scope, err := t.resources.OpenConnection(network.DirOutbound, false, addr)
	if err != nil {
		return nil, err
	}
	var c *conn
	if err = scope.SetPeer(to); err == nil {
		c, err = s.open(ctx, addr, to)
	}
	if err != nil {
		scope.Done()
		return nil, err
	}
	return closingAtOnce(t.upgrader.Upgrade(ctx, t, c, network.DirOutbound, to, scope))
}

func (t *circuits) Listen(multiaddr.Multiaddr) (transport.Listener, error) {
	ctx, cancel := context.WithCancel(context.Background())
	return upgradedListener{t.upgrader.UpgradeGatedMaListener(t, t.upgrader.GateMaListener(listener{t.arrivals, ctx, cancel}))}, nil
}

type upgradedListener struct{ transport.Listener }

func (l upgradedListener) Accept() (transport.CapableConn, error) {
	return closingAtOnce(l.Listener.Accept())
}

// accept gives the host an inbound circuit, and returns when that has closed.
func (t *circuits) accept(ctx context.Context, via network.Conn, p pipe) {
	s := t.service.Load()
	// Not before, so that a node without relays shows no listen address for them.
	t.listening.Do(func() { _ = s.host.Network().Listen(dial.AnyCircuit) })
	defer s.dialer.Keep(via.RemotePeer())()
	ctx, closed := context.WithCancel(ctx)
	defer closed()
	c := &conn{pipe: p, via: via, tasks: s.tasks, release: closed}
	defer c.Close()
	select {
	case t.arrivals <- c:
		<-ctx.Done()
	case <-ctx.Done():
	}
}

type listener struct {
	arrivals <-chan *conn
	ctx      context.Context
	cancel   context.CancelFunc
}

func (l listener) Accept() (manet.Conn, error) {
	select {
	case c := <-l.arrivals:
		return c, nil
	case <-l.ctx.Done():
		return nil, transport.ErrListenerClosed
	}
}

func (l listener) Close() error {
	l.cancel()
	return nil
}

func (listener) Addr() net.Addr                 { return streams.NoAddrs{} }
func (listener) Multiaddr() multiaddr.Multiaddr { return dial.AnyCircuit }
