package secret

import (
	"context"
	"io"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/control"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"
	"github.com/libp2p/go-libp2p/p2p/net/conngater"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	"go.uber.org/fx"

	"github.com/foggara/foggara/internal/tasks"
)

// Option puts the guard beneath a host. It goes after the options that name
// transports or a gater. A nil Guard changes nothing.
//
// The exchange runs in every transport that the host is built with, and in its
// upgrader, through which circuits and most later transports come. A gater refuses
// whatever arrives by another way.
func (g *Guard) Option(c *libp2p.Config) (err error) {
	if g == nil {
		return nil
	}
	if c.Transports == nil {
		if err := c.Apply(libp2p.DefaultTransports); err != nil {
			return err
		}
	}
	const group = `group:"transport"`
	c.Transports = append(c.Transports,
		fx.Decorate(func(inner transport.Upgrader) transport.Upgrader { return upgrader{inner, g} }),
		fx.Decorate(fx.Annotate(func(inner []transport.Transport) (guarded []transport.Transport) {
			for _, t := range inner {
				guarded = append(guarded, &guardedTransport{t, g})
			}
			return guarded
		}, fx.ParamTags(group), fx.ResultTags(group))))
	c.UserFxOptions = append(c.UserFxOptions, fx.Invoke(func(s *swarm.Swarm) {
		g.network = s
		// SetKeys can come between the gater and the host's list of connections.
		s.Notify(&network.NotifyBundle{ConnectedF: g.recheck})
	}))
	if c.ConnectionGater == nil {
		c.ConnectionGater, err = conngater.NewBasicConnectionGater(nil)
	}
	c.ConnectionGater = gater{c.ConnectionGater, g}
	return err
}

type gater struct {
	connmgr.ConnectionGater
	guard *Guard
}

func (g gater) InterceptUpgraded(c network.Conn) (bool, control.DisconnectReason) {
	if !g.guard.admits(c) {
		return false, 0
	}
	return g.ConnectionGater.InterceptUpgraded(c)
}

type upgrader struct {
	transport.Upgrader
	guard *Guard
}

func (u upgrader) Upgrade(ctx context.Context, t transport.Transport, c manet.Conn, dir network.Direction, p peer.ID, scope network.ConnManagementScope) (transport.CapableConn, error) {
	raw, err := u.Upgrader.Upgrade(ctx, t, c, dir, p, scope)
	if err != nil {
		return nil, err
	}
	if dir == network.DirInbound {
		return u.guard.admit(ctx, raw, listener)
	}
	return u.guard.admit(ctx, raw, dialer)
}

func (u upgrader) UpgradeListener(t transport.Transport, l manet.Listener) transport.Listener {
	return u.UpgradeGatedMaListener(t, u.GateMaListener(l))
}

func (u upgrader) UpgradeGatedMaListener(t transport.Transport, l transport.GatedMaListener) transport.Listener {
	return u.guard.listen(u.Upgrader.UpgradeGatedMaListener(t, l))
}

// guardedTransport also passes on the optional methods that the swarm looks for.
type guardedTransport struct {
	transport.Transport
	guard *Guard
}

func (t *guardedTransport) Dial(ctx context.Context, addr multiaddr.Multiaddr, p peer.ID) (transport.CapableConn, error) {
	return t.DialWithUpdates(ctx, addr, p, nil)
}

func (t *guardedTransport) DialWithUpdates(ctx context.Context, addr multiaddr.Multiaddr, p peer.ID, updates chan<- transport.DialUpdate) (raw transport.CapableConn, err error) {
	if inner, ok := t.Transport.(transport.DialUpdater); ok && updates != nil {
		raw, err = inner.DialWithUpdates(ctx, addr, p, updates)
	} else {
		raw, err = t.Transport.Dial(ctx, addr, p)
	}
	if err != nil {
		return nil, err
	}
	// When a hole is punched both ends dial, and one of them acts as the listener.
	if punching, client, _ := network.GetSimultaneousConnect(ctx); punching && !client {
		return t.guard.admit(ctx, raw, listener)
	}
	return t.guard.admit(ctx, raw, dialer)
}

func (t *guardedTransport) Listen(addr multiaddr.Multiaddr) (transport.Listener, error) {
	inner, err := t.Transport.Listen(addr)
	if err != nil {
		return nil, err
	}
	return t.guard.listen(inner), nil
}

func (t *guardedTransport) Resolve(ctx context.Context, addr multiaddr.Multiaddr) ([]multiaddr.Multiaddr, error) {
	if inner, ok := t.Transport.(transport.Resolver); ok {
		return inner.Resolve(ctx, addr)
	}
	return []multiaddr.Multiaddr{addr}, nil
}

func (t *guardedTransport) SkipResolve(ctx context.Context, addr multiaddr.Multiaddr) bool {
	inner, ok := t.Transport.(transport.SkipResolver)
	return ok && inner.SkipResolve(ctx, addr)
}

func (t *guardedTransport) ListenOrder() int {
	if inner, ok := t.Transport.(swarm.OrderedListener); ok {
		return inner.ListenOrder()
	}
	return 0
}

func (t *guardedTransport) AddCertHashes(addr multiaddr.Multiaddr) (multiaddr.Multiaddr, bool) {
	if inner, ok := t.Transport.(interface {
		AddCertHashes(multiaddr.Multiaddr) (multiaddr.Multiaddr, bool)
	}); ok {
		return inner.AddCertHashes(addr)
	}
	return addr, true // it needs none
}

func (t *guardedTransport) Close() error {
	if inner, ok := t.Transport.(io.Closer); ok {
		return inner.Close()
	}
	return nil
}

// guardedListener runs the exchanges side by side, so that a silent peer holds up nobody.
type guardedListener struct {
	transport.Listener
	tasks  *tasks.Group
	proven chan transport.CapableConn
	failed chan struct{}
	err    error // set before failed is closed
}

func (g *Guard) listen(inner transport.Listener) transport.Listener {
	l := &guardedListener{Listener: inner, tasks: tasks.New(context.Background()), proven: make(chan transport.CapableConn), failed: make(chan struct{})}
	l.tasks.Go(func(context.Context) {
		defer close(l.failed)
		for l.err == nil {
			var raw transport.CapableConn
			if raw, l.err = inner.Accept(); l.err == nil && !l.tasks.Go(func(ctx context.Context) { l.admit(ctx, g, raw) }) {
				_ = raw.Close()
			}
		}
	})
	return l
}

func (l *guardedListener) admit(ctx context.Context, g *Guard, raw transport.CapableConn) {
	c, err := g.admit(ctx, raw, listener)
	if err != nil {
		return
	}
	select {
	case l.proven <- c:
	case <-ctx.Done():
		_ = c.Close()
	}
}

func (l *guardedListener) Accept() (transport.CapableConn, error) {
	select {
	case c := <-l.proven:
		return c, nil
	case <-l.failed:
		return nil, l.err
	}
}

func (l *guardedListener) Close() error {
	l.tasks.Cancel()
	defer l.tasks.Stop()
	return l.Listener.Close()
}
