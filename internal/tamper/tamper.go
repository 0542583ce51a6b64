// Package tamper makes a real node a bad relay or a liar, for tests and experiments.
// It alters what the node writes, below every protocol. A bad relay spoils only the
// streams that carry others' data, so it stays connected and answers its heartbeats.
package tamper

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"
	libp2pquic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/quicreuse"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/tasks"
)

// Fault is what happens to each write of relayed data. The zero value leaves it alone.
type Fault struct {
	// Drop discards it. When the fault ends, a stream that lost bytes is reset.
	Drop bool
	// Corrupt changes a byte near the end of a write that is long enough to hold data.
	Corrupt bool
	// Scatter is the share of such writes in which a byte changes anywhere past the first few.
	// It reaches the checks that come after the first. When the fault ends, those streams are reset.
	Scatter float64
	// Delay holds it back, in order and without slowing the writer.
	Delay time.Duration
	// Misstate is the share of hellos, replies, heartbeats, receipts and acks in which
	// one field is changed, in any protocol of the network. When the fault ends, a
	// stream that carried such a lie is reset.
	Misstate float64
}

// Tamperer applies a fault to the hosts that were built with its Option.
type Tamperer struct {
	tasks   *tasks.Group
	current atomic.Pointer[period]
}

// period is the time for which one fault applies.
type period struct {
	Fault
	ctx context.Context
	end context.CancelFunc
}

// New returns a Tamperer without a fault.
func New() *Tamperer {
	t := &Tamperer{tasks: tasks.New(context.Background())}
	t.Set(Fault{})
	return t
}

// Set replaces the fault.
func (t *Tamperer) Set(f Fault) {
	ctx, end := context.WithCancel(t.tasks.Context())
	if last := t.current.Swap(&period{f, ctx, end}); last != nil {
		last.end()
	}
}

// Close drops the delayed writes. Close the hosts first.
func (t *Tamperer) Close() { t.tasks.Stop() }

// Option gives a host QUIC as its only transport, with its streams exposed to the fault.
func (t *Tamperer) Option() libp2p.Option {
	return libp2p.Transport(func(key crypto.PrivKey, sockets *quicreuse.ConnManager, gater connmgr.ConnectionGater, resources network.ResourceManager) (transport.Transport, error) {
		quic, err := libp2pquic.NewTransport(key, sockets, nil, gater, resources)
		return &wrappedTransport{quic, t}, err
	})
}

type wrappedTransport struct {
	transport.Transport
	t *Tamperer
}

func (w *wrappedTransport) Dial(ctx context.Context, addr multiaddr.Multiaddr, id peer.ID) (transport.CapableConn, error) {
	return w.t.wrap(w.Transport.Dial(ctx, addr, id))
}

func (w *wrappedTransport) Listen(addr multiaddr.Multiaddr) (transport.Listener, error) {
	l, err := w.Transport.Listen(addr)
	if err != nil {
		return nil, err
	}
	return &listener{l, w.t}, nil
}

type listener struct {
	transport.Listener
	t *Tamperer
}

func (l *listener) Accept() (transport.CapableConn, error) { return l.t.wrap(l.Listener.Accept()) }

type conn struct {
	transport.CapableConn
	t *Tamperer
}

func (t *Tamperer) wrap(c transport.CapableConn, err error) (transport.CapableConn, error) {
	if err != nil {
		return nil, err
	}
	return &conn{c, t}, nil
}

func (c *conn) OpenStream(ctx context.Context) (network.MuxedStream, error) {
	s, err := c.CapableConn.OpenStream(ctx)
	if err != nil {
		return nil, err
	}
	return &stream{MuxedStream: s, t: c.t, opened: true}, nil
}

func (c *conn) AcceptStream() (network.MuxedStream, error) {
	s, err := c.CapableConn.AcceptStream()
	if err != nil {
		return nil, err
	}
	return &stream{MuxedStream: s, t: c.t}, nil
}
