package streams

import (
	"context"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	muxer "github.com/libp2p/go-libp2p/p2p/muxer/yamux"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/tasks"
)

const (
	// maxUnbundled is the streams of one protocol that a connection has before
	// further ones are bundled. It leaves other protocols room.
	maxUnbundled = 192
	maxBundled   = 4096
	bundleWindow = 256 << 10
)

// Bundler carries the streams of one protocol that a connection has no room for,
// all in one stream of a second protocol.
type Bundler struct {
	Tasks            *tasks.Group
	Protocol, Bundle protocol.ID
	// Timeout bounds the opening of a bundle.
	Timeout time.Duration

	mu     sync.Mutex
	byConn map[network.Conn]*opening
}

// opening is this node's bundle on one connection.
type opening struct {
	done   chan struct{}
	bundle *bundle // set before done is closed, unless it could not be opened
}

type bundle struct {
	outer network.Stream
	inner network.MuxedConn
}

// bundled is a stream in a bundle. What is not its own, it has from the outer stream.
type bundled struct {
	network.MuxedStream
	outerStream
}

type outerStream struct{ network.Stream }

func newBundle(s *Stream) (*bundle, error) {
	outer := s.Detach()
	session, err := NewSession(outer, bundleWindow, maxBundled)
	if err != nil {
		return nil, s.End(err)
	}
	return &bundle{outer, muxer.NewMuxedConn(session)}, nil
}

// serve hands over the streams that the peer opens, until the bundle or ctx ends.
func (b *bundle) serve(ctx context.Context, handle network.StreamHandler) {
	defer Bind(ctx, b.outer)()
	var handlers sync.WaitGroup
	defer handlers.Wait()
	defer b.inner.Close()
	for {
		s, err := b.inner.AcceptStream()
		if err != nil {
			return
		}
		handlers.Go(func() { handle(bundled{s, outerStream{b.outer}}) })
	}
}

// Handler serves bundles. handle is the protocol's own handler, whose Gate bounds
// the streams in them too.
func (b *Bundler) Handler(handle network.StreamHandler) network.StreamHandler {
	gate := &Gate{Tasks: b.Tasks, Timeout: b.Timeout, PerPeer: 1, ByConn: true}
	return gate.Serve(func(ctx context.Context, s *Stream) error {
		inbound, err := newBundle(s)
		if err == nil {
			inbound.serve(ctx, handle)
		}
		return err
	})
}

// Call is the package's Call, in a bundle if conn has no room and its peer takes them.
func (b *Bundler) Call(ctx context.Context, conn network.Conn, timeout time.Duration, hello proto.Message, exchange func(*Stream) error) error {
	open := 0
	for _, s := range conn.GetStreams() {
		if s.Protocol() == b.Protocol && s.Stat().Direction == network.DirOutbound {
			open++
		}
	}
	if open < maxUnbundled {
		return Call(ctx, conn, b.Protocol, timeout, hello, exchange)
	}
	outbound := b.bundleOn(ctx, conn)
	if outbound == nil {
		return Call(ctx, conn, b.Protocol, timeout, hello, exchange)
	}
	inner, err := outbound.inner.OpenStream(ctx)
	if err != nil {
		return err
	}
	raw := bundled{inner, outerStream{outbound.outer}}
	s := &Stream{Stream: raw, disarm: Bind(ctx, raw)}
	s.Allow(timeout)
	if err := frame.Write(s, hello); err != nil {
		return s.End(err)
	}
	return s.End(exchange(s))
}

// bundleOn returns conn's bundle, which it opens once for all who ask, or nil.
func (b *Bundler) bundleOn(ctx context.Context, conn network.Conn) *bundle {
	b.mu.Lock()
	o := b.byConn[conn]
	if o == nil {
		o = &opening{done: make(chan struct{})}
		if b.byConn == nil {
			b.byConn = map[network.Conn]*opening{}
		}
		if b.Tasks.Go(func(ctx context.Context) { b.keep(ctx, conn, o) }) {
			b.byConn[conn] = o
		} else {
			close(o.done)
		}
	}
	b.mu.Unlock()
	select {
	case <-o.done:
		return o.bundle
	case <-ctx.Done():
		return nil
	}
}

// keep opens a bundle, and returns when it has ended.
func (b *Bundler) keep(ctx context.Context, conn network.Conn, o *opening) {
	if s, err := Open(ctx, conn, b.Bundle, b.Timeout, nil); err == nil {
		o.bundle, _ = newBundle(s) // on a failure, callers do without
	}
	if close(o.done); o.bundle != nil {
		o.bundle.serve(ctx, func(unasked network.Stream) { _ = unasked.Reset() })
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.byConn, conn)
}
