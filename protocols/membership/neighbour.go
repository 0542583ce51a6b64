package membership

import (
	"context"
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"github.com/foggara/foggara/internal/secret"
	"github.com/foggara/foggara/internal/statement"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/internal/wait"
)

const (
	// maxInbound is how many streams of one protocol a connection may have in
	// hand: one exchange, and the one before it while that is being put away.
	maxInbound = 2

	firstRetry = 250 * time.Millisecond
	lastRetry  = time.Minute
)

// neighbour is the state of one connection. It is per connection and not per
// peer, so that a restarted or duplicated peer gets a fresh start.
type neighbour struct {
	conn   network.Conn
	peer   peer.ID
	ctx    context.Context // ends with the connection or the service
	cancel context.CancelFunc
	hellos *rate.Limiter // each can cost a full offer

	// The rest is guarded by Service.mu.
	opens  bool   // this side owes the first hello
	member bool   // it passed the network check
	told   uint64 // the generation of this node's interest that it has

	interest   *statement.Interest // nil until its hello
	generation uint64
	cursor     uint64                    // into held.Since; 0 asks for a full offer
	resets     uint64                    // how often cursor was set back to 0
	behind     bool                      // it may lack statements after cursor
	queued     bool                      // it waits for the trickle
	knows      map[statement.ID]struct{} // need not be in the next offer
	held       []byte                    // the digest in its hello, until the full offer

	working bool
	backoff wait.Backoff
	retry   *time.Timer
}

// neighbour returns conn's state, or nil if conn or the service is closed. The
// caller holds the lock.
func (s *Service) neighbour(conn network.Conn) *neighbour {
	if s.tasks.Cancelled() || conn.IsClosed() {
		return nil
	}
	n := s.neighbours[conn]
	if n == nil {
		n = &neighbour{conn: conn, peer: conn.RemotePeer(), hellos: rate.NewLimiter(helloRate, helloBurst)}
		n.ctx, n.cancel = context.WithCancel(s.tasks.Context())
		s.neighbours[conn] = n
	}
	return n
}

// check starts the network check on conn, unless it has passed.
func (s *Service) check(conn network.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := s.neighbour(conn); n != nil && !n.member {
		n.opens = true
		s.wake(n)
	}
}

func (s *Service) forget(conn network.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := s.neighbours[conn]; n != nil {
		s.drop(n)
	}
}

func (s *Service) drop(n *neighbour) {
	delete(s.neighbours, n.conn)
	n.cancel()
	n.stopRetry()
	if n.member {
		if s.members[n.peer]--; s.members[n.peer] == 0 {
			delete(s.members, n.peer)
			s.roster.remove(n.peer)
		}
	}
}

func (n *neighbour) stopRetry() {
	if n.retry != nil {
		n.retry.Stop()
		n.retry = nil
	}
}

// note remembers that n has a statement, so that it is not offered back.
func (n *neighbour) note(ids ...statement.ID) {
	for _, id := range ids[:min(len(ids), maxOfferIDs-len(n.knows))] {
		if n.knows == nil {
			n.knows = map[statement.ID]struct{}{}
		}
		n.knows[id] = struct{}{}
	}
}

// gate returns the gate of one protocol.
func (s *Service) gate() *streams.Gate {
	return &streams.Gate{Tasks: s.tasks, Timeout: stepTimeout, PerPeer: maxInbound, ByConn: true, Limited: true}
}

// answering gives answer the neighbour whose stream it is.
func answering[M any](s *Service, answer func(*neighbour, *streams.Stream, M) error) func(context.Context, *streams.Stream, M) error {
	return func(_ context.Context, stream *streams.Stream, first M) error {
		s.mu.Lock()
		n := s.neighbour(stream.Conn())
		s.mu.Unlock()
		if n == nil {
			return errHungUp
		}
		return answer(n, stream, first)
	}
}

// job returns what n is owed next, or nil. The caller holds the lock.
func (s *Service) job(n *neighbour) func(*neighbour) error {
	switch {
	case n.ctx.Err() != nil:
		return nil
	case n.member && n.told != s.generation, n.opens && !n.member:
		return s.openHello
	case n.behind:
		return s.offerNews
	}
	return nil
}

// wake starts n's goroutine if it has work, also during a backoff. The caller
// holds the lock.
func (s *Service) wake(n *neighbour) {
	if n.working || s.job(n) == nil {
		return
	}
	n.stopRetry()
	n.working = s.tasks.Go(func(context.Context) { s.work(n) })
}

// work runs n's jobs one at a time, and ends when none is left or one fails.
func (s *Service) work(n *neighbour) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer func() { n.working = false }()
	for job := s.job(n); job != nil; job = s.job(n) {
		s.mu.Unlock()
		err := job(n)
		s.mu.Lock()
		if err != nil {
			s.failed(n, err)
			return
		}
		n.backoff.Reset()
	}
}

func (s *Service) failed(n *neighbour, err error) {
	log.Debugw("exchange failed", "peer", n.peer, "err", err)
	if streams.Unsupported(err) {
		// It is left alone, and may open a hello itself when it is ready.
		n.opens, n.behind, n.told = false, false, s.generation
	}
	if n.ctx.Err() != nil || n.conn.IsClosed() {
		return
	}
	if !n.member && (streams.Unsupported(err) || errors.Is(err, errMalformed) || errors.Is(secret.Explain(err), secret.ErrRefused)) {
		s.settle(n.peer, err)
	}
	if s.job(n) == nil {
		return
	}
	n.retry = time.AfterFunc(n.backoff.Next(firstRetry, lastRetry), func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.wake(n)
	})
}
