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
	byConn map[network.Conn]func() (*bundle, error)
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
	outbound, err := b.bundleOn(conn)()
	if err != nil {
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

// bundleOn returns the function that opens conn's bundle, once for all who ask.
func (b *Bundler) bundleOn(conn network.Conn) func() (*bundle, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.byConn == nil {
		b.byConn = map[network.Conn]func() (*bundle, error){}
	}
	if b.byConn[conn] == nil {
		b.byConn[conn] = sync.OnceValues(func() (*bundle, error) { return b.open(conn) })
	}
	return b.byConn[conn]
}

func (b *Bundler) open(conn network.Conn) (outbound *bundle, err error) {
	forget := func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.byConn, conn)
	}
	s, err := Open(b.Tasks.Context(), conn, b.Bundle, b.Timeout, nil)
	if err == nil {
		outbound, err = newBundle(s)
	}
	if err != nil {
		forget()
		return nil, err
	}
	serve := func(ctx context.Context) {
		defer forget()
		outbound.serve(ctx, func(unasked network.Stream) { _ = unasked.Reset() })
	}
	if !b.Tasks.Go(serve) {
		serve(b.Tasks.Context()) // which has ended, so this only frees the bundle
	}
	return outbound, nil
}
