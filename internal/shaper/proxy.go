package shaper

import (
	"context"
	"io"
	"net/netip"

	"github.com/foggara/foggara/internal/tasks"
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
	tasks  *tasks.Group
}

var anyLoopbackPort = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), 0)

func newProxy(listener io.Closer, addr, target netip.AddrPort, path Path) *Proxy {
	p := &Proxy{addr: addr, target: target, path: path, tasks: tasks.New(context.Background())}
	closeWith(p.tasks.Context(), listener)
	return p
}

// closeWith closes a socket when ctx ends, which ends the calls blocked on it.
func closeWith(ctx context.Context, socket io.Closer) {
	context.AfterFunc(ctx, func() { _ = socket.Close() })
}

// Addr is the address that clients use in place of the target's.
func (p *Proxy) Addr() netip.AddrPort { return p.addr }

// Close ends every connection of the proxy. Its links stay open.
func (p *Proxy) Close() { p.tasks.Stop() }
