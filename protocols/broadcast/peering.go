package broadcast

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/internal/tasks"
	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/protocols/broadcast/internal/pb"
	"github.com/foggara/foggara/protocols/broadcast/internal/tally"
	"github.com/foggara/foggara/protocols/flow"
)

const (
	maxReason = 400
	// maxTeardown is how long an ended peering's streams get to reset.
	maxTeardown = 2 * time.Second
)

// peering is one hello's worth of life between two validators: a control
// stream and the streams of its carrier, all on one connection.
type peering struct {
	remote *remote
	conn   network.Conn
	id     uint64 // on the wire

	tasks    *tasks.Group
	answered bool          // the peer has replied to this node's hello
	up       chan struct{} // closed when it has been established

	// Set before up is closed.
	number   uint64
	instance uint64 // the peer's
	control  network.Stream
	after    <-chan struct{} // closed when the peering before has closed its streams
	gone     chan struct{}   // the same, for this one

	// Set when it ends.
	teardown *time.Timer
	down     Event

	carrier    carrier
	heartbeats heartbeats
	rtt        atomic.Int64
}

func newPeering(r *remote, conn network.Conn, id uint64) *peering {
	return &peering{remote: r, conn: conn, id: id, tasks: tasks.New(r.s.tasks.Context()), up: make(chan struct{}), gone: make(chan struct{})}
}

// establish makes p the live peering, unless things have changed since its
// hello was checked. answer is sent first, if set. It needs mu.
func (p *peering) establish(control *streams.Stream, theirs, answer *pb.Hello) bool {
	r, s := p.remote, p.remote.s
	s.refresh()
	if p.tasks.Cancelled() || s.closing.Load() || r.target.peer != p.conn.RemotePeer() || !r.target.claimed {
		return false
	}
	s.peerings++
	p.number, p.instance, p.control = s.peerings, theirs.Instance, control.Detach()
	p.after, r.released = r.released, p.gone
	p.heartbeats.start(s.cfg.Heartbeat, theirs.HeartbeatMillis)
	p.carrier.channels, p.carrier.readers = theirs.Channels, map[*Channel]*flow.Reader{}
	for _, lane := range s.channels[:tally.Lanes] {
		p.addWriter(lane)
	}
	s.store.MarkVerified(r.key, r.target.peer)
	r.pending, r.reason, r.upAt = nil, "", time.Now()
	r.live.Store(p)
	r.nudge()
	close(p.up)
	s.inboxes.began(p)
	s.publish(p.event(Up))
	s.logLater(log.Infow, "peering up", "validator", r.key.Short(), "peer", r.target.peer, "addr", p.conn.RemoteMultiaddr())
	return s.tasks.Go(func(context.Context) { p.run(answer) })
}

func (p *peering) event(kind EventKind) Event {
	return Event{Kind: kind, Validator: p.remote.key, Peer: p.conn.RemotePeer(), Peering: p.number}
}

// end stops a peering, live or pending; p may be nil. It needs mu, and leaves
// the I/O to the peering's own goroutine.
func (p *peering) end(reason string) {
	if p == nil {
		return
	}
	p.tasks.Cancel()
	r, s := p.remote, p.remote.s
	if r.pending == p {
		r.pending = nil
	}
	if !r.live.CompareAndSwap(p, nil) {
		return
	}
	// While yamux's queue is full, writes and resets wait until the connection closes.
	p.teardown = time.AfterFunc(maxTeardown, func() { _ = p.conn.Close() })
	p.down = p.event(Down)
	p.down.Reason, p.down.Lost, r.reason = reason, int(p.stopWriters()), reason
	s.publish(p.down)
	s.logLater(log.Infow, "peering down", "validator", r.key.Short(), "reason", reason, "lost", p.down.Lost)
	r.backOff(p.carrier.opened.Load() < 2*tally.Lanes)
	r.keepDialing()
}

// abandon ends a peering whose connection is dead, and closes that too, or
// libp2p would go on choosing it for new streams. Its spares are no better: a
// hello on one would go unanswered, or cross a one-way cut. It needs mu.
func (p *peering) abandon(reason string, keep network.Conn) {
	if p.remote.live.Load() == p {
		p.tasks.Go(func(context.Context) {
			for _, conn := range append(p.spares(), p.conn) {
				if conn != keep {
					_ = conn.Close()
				}
			}
		})
	}
	p.end(reason)
}

// fail ends the peering because one of its streams did.
func (p *peering) fail(err error) {
	s := p.remote.s
	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(err, errSilent) {
		p.abandon(reasonOf(err), nil)
	} else {
		p.end(endReason(err))
	}
}

// endReason says which side ended a stream, where the error shows that.
func endReason(err error) string {
	var stream *network.StreamError
	var conn *network.ConnError
	switch {
	case errors.As(err, &conn) && !conn.Remote:
		return "this node closed the connection"
	case errors.As(err, &stream) && stream.Remote && stream.ErrorCode == network.StreamResourceLimitExceeded:
		return "it refused a stream: a resource limit is reached"
	case conn != nil, stream != nil && stream.Remote, errors.Is(err, io.EOF):
		return "it closed the peering"
	}
	return reasonOf(err)
}

// run owns the peering's streams and goroutines.
func (p *peering) run(answer *pb.Hello) {
	// Resetting ends the reading, and frees a heartbeat that is stuck in a write.
	streams.Bind(p.tasks.Context(), p.control)
	var err error
	if answer != nil {
		err = frame.Write(p.control, answer)
	}
	if err == nil {
		defer p.startHeartbeats()()
		for lane := range tally.Lanes {
			p.tasks.Go(func(ctx context.Context) { p.openStream(ctx, p.carrier.writers[lane].Load()) })
		}
		err = p.readHeartbeats()
	}
	p.fail(err)

	_ = p.control.Reset()
	p.tasks.Stop()
	p.closeStreams()
	p.remote.s.inboxes.ended(p.down)
	p.teardown.Stop()
	<-p.after
	close(p.gone)
}

func (p *peering) await(ctx context.Context, signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	case <-p.tasks.Context().Done():
	case <-ctx.Done():
	}
	return false
}

func (s *Service) findPeering(conn network.Conn, id uint64) *peering {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.table.Load().byPeer[conn.RemotePeer()]; r != nil {
		for _, p := range []*peering{r.live.Load(), r.pending} {
			if p != nil && p.id == id && p.conn == conn {
				return p
			}
		}
	}
	return nil
}

// reasonOf makes an error, which may hold a peer's words, safe to keep and to show.
func reasonOf(err error) string {
	reason := err.Error()
	if len(reason) > maxReason {
		reason = strings.ToValidUTF8(reason[:maxReason], "") + "..."
	}
	return text.Clean(reason)
}
