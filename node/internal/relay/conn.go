package relay

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/transport"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/internal/tasks"
)

const (
	copyBuffer = 32 << 10
	// linger is how long one direction of a circuit outlives the other.
	linger = 2 * time.Second
)

// pipe is one leg of a circuit: a libp2p stream, a stream of a tunnel, or TCP.
type pipe interface {
	io.ReadWriteCloser
	CloseWrite() error
	SetDeadline(time.Time) error
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
}

// end frees p, and whoever is blocked on it.
func end(p pipe) {
	_ = p.SetDeadline(time.Now())
	_ = p.Close()
}

// splice joins two legs until either ends, or ctx does, and frees both.
func splice(ctx context.Context, a, b pipe) {
	defer end(a)
	defer end(b)
	expire := func(in time.Duration) {
		_ = a.SetDeadline(time.Now().Add(in))
		_ = b.SetDeadline(time.Now().Add(in))
	}
	defer context.AfterFunc(ctx, func() { expire(0) })()
	carry := func(to, from pipe) {
		// The wrappers hide the shortcuts of TCP, which would not use this buffer.
		_, _ = io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, copyBuffer))
		if ctx.Err() == nil {
			expire(linger)
		}
		_ = to.CloseWrite()
	}
	var back sync.WaitGroup
	back.Go(func() { carry(a, b) })
	carry(b, a)
	back.Wait()
}

// conn is a pipe as the connection that libp2p secures.
type conn struct {
	pipe
	streams.NoAddrs
	via     network.Conn // to the relay
	tasks   *tasks.Group
	limited bool
	release func() // called once, on Close
	closed  atomic.Bool
}

// Write fails after Close, whatever deadline has been set since.
func (c *conn) Write(p []byte) (int, error) {
	if c.closed.Load() {
		return 0, net.ErrClosed
	}
	return c.pipe.Write(p)
}

// Close does not wait for the leg, which a stalled tunnel holds up. yamux calls it
// under a mutex, and a second closer that waits for that stops virtual time for good.
func (c *conn) Close() error {
	if c.closed.Swap(true) {
		return nil
	}
	_ = c.SetDeadline(time.Now())
	if !c.tasks.Go(func(context.Context) { end(c.pipe) }) {
		end(c.pipe)
	}
	c.release()
	return nil
}

func (c *conn) RemoteMultiaddr() multiaddr.Multiaddr {
	return circuitAddr(c.via.RemoteMultiaddr(), c.via.RemotePeer())
}

func (c *conn) LocalMultiaddr() multiaddr.Multiaddr { return dial.AnyCircuit }
func (c *conn) Stat() network.ConnStats {
	return network.ConnStats{Stats: network.Stats{Limited: c.limited, Extra: map[any]any{connKey{}: c}}}
}

// connKey finds a conn in the stats that libp2p hands on to its upgraded form.
type connKey struct{}

// upgraded is a secured circuit that closes from the bottom. The layers above would first
// write their goodbyes, under the same mutexes, and wait for seconds on a stalled tunnel.
type upgraded struct {
	transport.CapableConn
	raw *conn
}

func closingAtOnce(c transport.CapableConn, err error) (transport.CapableConn, error) {
	if err != nil {
		return nil, err
	}
	return upgraded{c, c.(network.ConnStat).Stat().Extra[connKey{}].(*conn)}, nil
}

func (u upgraded) Stat() network.ConnStats {
	return network.ConnStats{Stats: network.Stats{Limited: u.raw.limited}}
}

func (u upgraded) Close() error {
	_ = u.raw.Close()
	return u.CapableConn.Close()
}

func (u upgraded) CloseWithError(network.ConnErrorCode) error { return u.Close() }
