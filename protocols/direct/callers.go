package direct

import (
	"bufio"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/wait"
)

// idleTimeout is how long the streams to a peer are kept after its last request.
const idleTimeout = 30 * time.Second

// requestStream is kept between requests, since opening one costs more than a round trip.
type requestStream struct {
	network.Stream
	in       *bufio.Reader
	reusable bool // its last reply was read whole
}

// callers holds this node's turns and idle streams, for each peer that it sends
// requests to. The zero value is empty.
type callers struct {
	mu     sync.Mutex
	byPeer map[peer.ID]*caller
}

// caller is guarded by the lock of its callers.
type caller struct {
	all     *callers
	users   int // running or waiting
	running int
	freed   wait.Change
	idle    []*requestStream
	expiry  *time.Timer
}

// enter waits until fewer than most requests to id are running.
func (cs *callers) enter(ctx context.Context, id peer.ID, most int) (*caller, error) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c := cs.byPeer[id]
	if c == nil {
		if cs.byPeer == nil {
			cs.byPeer = map[peer.ID]*caller{}
		}
		c = &caller{all: cs}
		c.expiry = time.AfterFunc(idleTimeout, func() {
			cs.drop(func(other *caller) bool { return other == c && c.users == 0 })
		})
		cs.byPeer[id] = c
	}
	c.users++
	if err := c.freed.Until(ctx, &cs.mu, func() bool { return c.running < most }); err != nil {
		c.release()
		return nil, err
	}
	c.running++
	return c, nil
}

func (c *caller) leave() {
	c.all.mu.Lock()
	defer c.all.mu.Unlock()
	c.running--
	c.freed.Notify()
	c.release()
}

func (c *caller) release() {
	if c.users--; c.users == 0 {
		c.expiry.Reset(idleTimeout)
	}
}

// take returns an idle stream of conn, or nil. It ends those of older connections.
func (c *caller) take(conn network.Conn) *requestStream {
	for {
		c.all.mu.Lock()
		last := len(c.idle) - 1
		if last < 0 {
			c.all.mu.Unlock()
			return nil
		}
		stream := c.idle[last]
		c.idle = slices.Delete(c.idle, last, last+1)
		c.all.mu.Unlock()
		if stream.reusable = false; stream.Conn() == conn {
			return stream
		}
		_ = stream.Reset()
	}
}

func (c *caller) keep(stream *requestStream) {
	c.all.mu.Lock()
	defer c.all.mu.Unlock()
	c.idle = append(c.idle, stream)
}

// close is for when no request runs any more.
func (cs *callers) close() {
	cs.drop(func(*caller) bool { return true })
}

func (cs *callers) drop(which func(*caller) bool) {
	var idle []*requestStream
	cs.mu.Lock()
	for id, c := range cs.byPeer {
		if which(c) {
			c.expiry.Stop()
			idle = append(idle, c.idle...)
			delete(cs.byPeer, id)
		}
	}
	cs.mu.Unlock()
	for _, stream := range idle {
		_ = stream.Reset()
	}
}
