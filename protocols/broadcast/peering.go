package broadcast

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/protocols/broadcast/internal/pb"
	"github.com/foggara/foggara/protocols/broadcast/internal/tally"
	"github.com/foggara/foggara/protocols/flow"
)

const (
	maxLaneHello = 256
	maxReason    = 400
	// maxTeardown is how long an ended peering's streams get to reset.
	maxTeardown = 2 * time.Second
)

// peering is one hello's worth of life between two validators: a control
// stream and four lane streams, all on one connection. If any of them ends,
// all do, so that a gap in a lane always comes with a Down event.
type peering struct {
	link *link
	conn network.Conn
	id   uint64 // on the wire

	ctx    context.Context
	cancel context.CancelFunc
	up     chan struct{} // closed when it has been established

	// Set before up is closed.
	number   uint64
	instance uint64 // the peer's
	control  network.Stream
	writers  [tally.Lanes]*flow.Writer

	readers [tally.Lanes]atomic.Pointer[flow.Reader]
	opened  atomic.Int32      // lane streams, of both directions
	claimed [tally.Lanes]bool // the peer has opened this lane
	after   <-chan struct{}   // closed when the peering before has let go of the inboxes
	gone    chan struct{}
	workers sync.WaitGroup

	pulse pulse
	rtt   atomic.Int64
}

func newPeering(l *link, conn network.Conn, id uint64) *peering {
	p := &peering{link: l, conn: conn, id: id, up: make(chan struct{})}
	p.ctx, p.cancel = context.WithCancel(l.s.ctx)
	return p
}

// establish makes p the link's live peering, unless things have changed since
// its hello was checked. answer is sent first, if set. It needs mu.
func (p *peering) establish(control network.Stream, theirs, answer *pb.Hello) bool {
	l, s := p.link, p.link.s
	s.refresh()
	if p.ctx.Err() != nil || s.closing.Load() || l.target.peer != p.conn.RemotePeer() || !l.target.claimed {
		return false
	}
	s.peerings++
	p.number, p.instance, p.control = s.peerings, theirs.Instance, control
	p.gone = make(chan struct{})
	p.after, l.sender.released = l.sender.released, p.gone
	p.pulse.start(s.cfg.Heartbeat, theirs.HeartbeatMillis)
	for lane := range p.writers {
		cfg := flow.WriterConfig{
			Scope: Lane(lane).String(),
			OnEnd: p.fail,
			Queue: flow.Limits{Operations: s.cfg.QueueMessages, Bytes: uint64(s.cfg.QueueBytes)},
		}
		if Lane(lane) == Bulk {
			cfg.Pacer = s.cfg.Pacer
		}
		p.writers[lane] = flow.PrepareWriter(cfg)
	}
	s.store.MarkVerified(l.key, l.target.peer)
	l.pending, l.reason, l.upAt = nil, "", time.Now()
	l.live.Store(p)
	l.nudge()
	close(p.up)
	s.publish(p.event(Up))
	s.logLater(log.Infow, "peering up", "validator", l.key.Short(), "peer", l.target.peer, "addr", p.conn.RemoteMultiaddr())
	s.workers.Go(func() { p.run(answer) })
	return true
}

func (p *peering) event(kind EventKind) Event {
	return Event{Kind: kind, Validator: p.link.key, Peer: p.conn.RemotePeer(), Peering: p.number}
}

// end stops a peering, live or pending; p may be nil. It needs mu, and leaves
// the I/O to the peering's own goroutine.
func (p *peering) end(reason string) {
	if p == nil {
		return
	}
	p.cancel()
	l, s := p.link, p.link.s
	if l.pending == p {
		l.pending = nil
	}
	if !l.live.CompareAndSwap(p, nil) {
		return
	}
	down := p.event(Down)
	down.Reason = reason
	for lane, w := range p.writers {
		down.Lost += int(w.Stop())
		l.sent[lane] = l.sent[lane].Add(w.Stats().Accepted)
	}
	l.reason = reason
	s.drops.peeringEnded.Add(uint64(down.Lost))
	s.publish(down)
	s.logLater(log.Infow, "peering down", "validator", l.key.Short(), "reason", reason, "lost", down.Lost)
	l.backOff(p.opened.Load() < 2*tally.Lanes)
	l.keepDialing()
}

// abandon ends a peering whose connection is dead, and closes that too, or
// libp2p would go on choosing it for new streams. Its spares are no better: a
// hello on one would go unanswered, or cross a one-way cut. It needs mu.
func (p *peering) abandon(reason string, keep network.Conn) {
	if p.link.live.Load() == p {
		p.workers.Go(func() {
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
	s := p.link.s
	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(err, errSilent) {
		p.abandon(reasonOf(err), nil)
	} else {
		p.end(blame(err))
	}
}

// blame says which side ended a stream, where the error shows that.
func blame(err error) string {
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
	// Resetting frees a heartbeat that is stuck in a write.
	resetWhenDone(p.ctx, p.control)
	stopped := make(chan struct{})
	p.link.s.workers.Add(1)
	context.AfterFunc(p.ctx, func() {
		defer p.link.s.workers.Done()
		// While yamux's queue is full, writes and resets wait until the connection closes.
		select {
		case <-stopped:
		case <-time.After(maxTeardown):
			_ = p.conn.Close()
		}
	})
	var err error
	if answer != nil {
		err = frame.Write(p.control, answer)
	}
	if err == nil {
		p.workers.Go(func() { p.fail(p.readHeartbeats()) })
		for lane := range p.writers {
			p.workers.Go(func() { p.openLane(Lane(lane)) })
		}
		err = p.sendHeartbeats()
	}
	p.fail(err)

	_ = p.control.Reset()
	p.workers.Wait()
	for lane := range p.writers {
		_ = p.writers[lane].Close()
		if r := p.readers[lane].Load(); r != nil {
			_ = r.Close()
		}
	}
	close(stopped)
	if p.after != nil {
		<-p.after
	}
	close(p.gone)
}

func (p *peering) openLane(lane Lane) {
	timeout := p.link.s.cfg.Timeout
	ctx, cancel := context.WithTimeout(p.ctx, timeout)
	defer cancel()
	stream, disarm, err := openStream(ctx, p.conn, laneProtocol, &pb.LaneHello{Peering: p.id, Lane: uint32(lane)})
	if err == nil {
		err = p.writers[lane].Start(stream)
		disarm()
	}
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("%w for %v", errSilent, timeout)
	}
	if err != nil {
		p.fail(fmt.Errorf("opening the %s lane: %w", lane, err))
		return
	}
	p.opened.Add(1)
}

// acceptLane hands a lane that the peer opened to its peering.
func (s *Service) acceptLane(ctx context.Context, stream network.Stream) bool {
	var hello pb.LaneHello
	if err := frame.Read(stream, &hello, maxLaneHello); err != nil || hello.Lane >= tally.Lanes {
		return false
	}
	lane, p := Lane(hello.Lane), s.findPeering(stream.Conn(), hello.Peering)
	if p == nil {
		return false
	}
	// A lane may overtake the answer to this node's hello.
	if !p.await(ctx, p.up) || p.after != nil && !p.await(ctx, p.after) {
		return false
	}
	s.mu.Lock()
	free := p.ctx.Err() == nil && !p.claimed[lane]
	if free {
		p.claimed[lane] = true
		p.workers.Add(1)
	}
	s.mu.Unlock()
	if !free {
		return false
	}
	defer p.workers.Done()

	r, err := flow.NewReader(stream, flow.ReaderConfig{
		Scope:   lane.String(),
		MaxItem: MaxMessageSize,
		Inbox:   p.link.sender.lanes[lane].Inbox,
		Tag:     p.number,
		OnEnd:   p.fail,
	})
	if err != nil {
		p.fail(err)
		return false
	}
	p.readers[lane].Store(r)
	p.opened.Add(1)
	return true
}

func (p *peering) await(ctx context.Context, signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	case <-p.ctx.Done():
	case <-ctx.Done():
	}
	return false
}

func (s *Service) findPeering(conn network.Conn, id uint64) *peering {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.byPeer[conn.RemotePeer()]; l != nil {
		for _, p := range []*peering{l.live.Load(), l.pending} {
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
