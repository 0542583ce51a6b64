package shaper

import (
	"context"
	"io"
	"net/netip"
	"sync"
)

// Path is the two directions that a proxy sends over.
type Path struct {
	// Forward carries what a client sends to the target, and Back the replies.
	Forward, Back *Link
}

// Proxy listens on a loopback port and carries its clients' traffic to one target.
type Proxy struct {
	addr   netip.AddrPort
	target netip.AddrPort
	path   Path
	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup
}

var anyLoopbackPort = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), 0)

func newProxy(listener io.Closer, addr, target netip.AddrPort, path Path) *Proxy {
	p := &Proxy{addr: addr, target: target, path: path}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.closeWith(p.ctx, listener)
	return p
}

// closeWith closes a socket when ctx ends, which ends the calls blocked on it.
func (p *Proxy) closeWith(ctx context.Context, socket io.Closer) {
	p.wg.Go(func() {
		<-ctx.Done()
		_ = socket.Close()
	})
}

// Addr is the address that clients use in place of the target's.
func (p *Proxy) Addr() netip.AddrPort { return p.addr }

// Close ends every connection of the proxy. Its links stay open.
func (p *Proxy) Close() {
	p.cancel()
	p.wg.Wait()
}
