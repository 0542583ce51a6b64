package streams

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	logging "github.com/ipfs/go-log/v2"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/tasks"
)

var log = logging.Logger("foggara/streams")

// Gate admits inbound streams. Each takes a place until its handler returns or
// calls Leave, and one that finds no place is reset. Strangers share a pool of
// their own, so that they cannot keep a trusted peer out.
type Gate struct {
	// Tasks owns the handlers, and ends their streams when it is cancelled.
	Tasks *tasks.Group
	// Timeout is a stream's first deadline, which covers its hello.
	Timeout time.Duration
	// PerPeer bounds the places of one peer, or with ByConn of one connection.
	PerPeer int
	ByConn  bool
	// Strangers bounds the places of all peers that are not Trusted; 0 is no bound.
	Strangers int
	Trusted   func(peer.ID) bool
	// Limited admits streams through a relay that limits their time and bytes.
	Limited bool
	// Refused, if set, counts the streams that found no place.
	Refused *atomic.Uint64

	mu        sync.Mutex
	places    map[any]int
	strangers int
}

// Serve returns a handler that runs serve on each admitted stream, and then ends it.
func (g *Gate) Serve(serve func(context.Context, *Stream) error) network.StreamHandler {
	return func(raw network.Stream) {
		var leave func()
		if g.Tasks.Enter() {
			defer g.Tasks.Exit()
			leave = g.enter(raw.Conn())
		}
		if leave == nil {
			if g.Refused != nil {
				g.Refused.Add(1)
			}
			_ = raw.ResetWithError(network.StreamResourceLimitExceeded)
			return
		}
		defer leave()
		ctx := g.Tasks.Context()
		s := &Stream{Stream: raw, disarm: Bind(ctx, raw), leave: leave}
		s.Allow(g.Timeout)
		if err := s.End(serve(ctx, s)); err != nil {
			log.Debugw("an inbound stream failed", "peer", raw.Conn().RemotePeer(), "protocol", raw.Protocol(), "err", err)
		}
	}
}

// Hello is Gate.Serve for a stream that begins with a message of at most limit bytes.
func Hello[M any, P interface {
	*M
	proto.Message
}](g *Gate, limit int, serve func(context.Context, *Stream, P) error) network.StreamHandler {
	return g.Serve(func(ctx context.Context, s *Stream) error {
		hello := P(new(M))
		if err := frame.Read(s, hello, limit); err != nil {
			return err
		}
		return serve(ctx, s, hello)
	})
}

// Leave frees the place of an inbound stream that something else bounds from now on.
func (s *Stream) Leave() { s.leave() }

// enter returns nil if there is no place.
func (g *Gate) enter(conn network.Conn) (leave func()) {
	var holder any = conn.RemotePeer()
	if g.ByConn {
		holder = conn
	}
	pooled := 0
	if g.Strangers > 0 && (g.Trusted == nil || !g.Trusted(conn.RemotePeer())) {
		pooled = 1
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if conn.Stat().Limited && !g.Limited || g.places[holder] >= g.PerPeer || g.strangers+pooled > g.Strangers {
		return nil
	}
	if g.places == nil {
		g.places = map[any]int{}
	}
	g.places[holder]++
	g.strangers += pooled
	return sync.OnceFunc(func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.strangers -= pooled
		if g.places[holder]--; g.places[holder] == 0 {
			delete(g.places, holder)
		}
	})
}
