package broadcast

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/protocols/broadcast/internal/pb"
)

const (
	maxHeartbeat = 1024
	probePadding = 200
	// minProbe is how long a peering has to prove that it lives when another
	// asks for its place, unless four round trips are longer.
	minProbe = time.Second
	// spareAge is when a second connection to a live peer is closed. By then a
	// restarted peer would have claimed the peering on it.
	spareAge = handshakeTimeout
)

// minBacklog is the lane bytes, in half a timeout, that excuse a late heartbeat.
// A peer that cannot hear this node still trickles in its transport's probes.
const minBacklog = 16 << 10

var errSilent = errors.New("it went silent")

// pulse is the state of a peering's heartbeats. A peering lives while the peer
// echoes newer ones, so a cut in either direction ends it on both sides.
//
// On TCP a heartbeat waits behind the messages sent before it, which on a slow
// link can take longer than the timeout. So their arrival counts as life too.
type pulse struct {
	interval time.Duration
	hurry    chan struct{} // asks for a heartbeat out of turn

	mu               sync.Mutex
	sent             uint64
	sentAt           [8]time.Time
	heard            uint64
	heardAt          time.Time
	echoed           uint64
	delivered        uint64        // the lane bytes that the peer says it has received
	doubted          bool          // half the timeout has passed without a sign of life
	received         uint64        // the lane bytes that had arrived by then
	probe, duplicate bool          // for the next heartbeat
	probed           uint64        // the heartbeat whose echo closes answered
	answered         chan struct{} // nil if no probe is out
}

func (p *pulse) start(own time.Duration, theirMillis uint32) {
	p.interval, p.hurry = own, make(chan struct{}, 1)
	if theirMillis > 0 {
		p.interval = min(own, max(time.Duration(theirMillis)*time.Millisecond, minHeartbeat))
	}
}

func (p *pulse) next(received uint64) *pb.Heartbeat {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sent++
	p.sentAt[p.sent%uint64(len(p.sentAt))] = time.Now()
	beat := &pb.Heartbeat{Seq: p.sent, Echo: p.heard, Probe: p.probe, Duplicate: p.duplicate, ReceivedBytes: received}
	if p.heard > 0 {
		beat.EchoDelayMicros = uint64(time.Since(p.heardAt).Microseconds())
	}
	if p.probe {
		beat.Padding = make([]byte, probePadding)
	}
	p.probe, p.duplicate = false, false
	return beat
}

// hear reports whether beat shows the peer alive, and a round trip if it measures one.
func (p *pulse) hear(beat *pb.Heartbeat) (alive bool, rtt time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if beat.Seq > p.heard {
		p.heard, p.heardAt = beat.Seq, time.Now()
	}
	if beat.Probe {
		wait.Signal(p.hurry)
	}
	if beat.ReceivedBytes > p.delivered {
		p.delivered, p.doubted, alive = beat.ReceivedBytes, false, true
	}
	if beat.Echo <= p.echoed || beat.Echo > p.sent {
		return alive, 0
	}
	p.echoed, p.doubted = beat.Echo, false
	if p.answered != nil && p.echoed >= p.probed {
		close(p.answered)
		p.answered = nil
	}
	if kept := uint64(len(p.sentAt)); p.sent-p.echoed < kept {
		elapsed := uint64(time.Since(p.sentAt[p.echoed%kept]).Microseconds())
		rtt = time.Duration(elapsed-min(beat.EchoDelayMicros, elapsed)) * time.Microsecond
	}
	return true, rtt
}

// silent is called each half timeout without a sign of life. It reports whether
// that has happened before, with no backlog arriving since.
func (p *pulse) silent(received uint64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	silent := p.doubted && received-p.received < minBacklog
	p.doubted, p.received = true, received
	return silent
}

// ask sends a probe, unless one is out. The channel closes on its answer.
func (p *pulse) ask() <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.answered == nil {
		p.answered, p.probed, p.probe = make(chan struct{}), p.sent+1, true
		wait.Signal(p.hurry)
	}
	return p.answered
}

func (p *peering) sendHeartbeats() error {
	ticker := time.NewTicker(p.pulse.interval)
	defer ticker.Stop()
	p.pulse.ask() // for a first round trip time
	for {
		select {
		case <-ticker.C:
		case <-p.pulse.hurry:
		case <-p.ctx.Done():
			return ErrClosed
		}
		if err := frame.Write(p.control, p.pulse.next(p.receivedBytes())); err != nil {
			return err
		}
	}
}

func (p *peering) readHeartbeats() error {
	s := p.link.s
	var silence *time.Timer
	listen := func() { silence.Reset(s.cfg.Timeout / 2) }
	silence = time.AfterFunc(s.cfg.Timeout, func() {
		if p.pulse.silent(p.receivedBytes()) {
			p.fail(fmt.Errorf("%w for %v", errSilent, s.cfg.Timeout))
		} else if p.ctx.Err() == nil {
			listen()
		}
	})
	defer silence.Stop()
	listen()
	var beat pb.Heartbeat
	for {
		if err := frame.Read(p.control, &beat, maxHeartbeat); err != nil {
			return err
		}
		if beat.Duplicate {
			s.noteDuplicate()
		}
		if alive, rtt := p.pulse.hear(&beat); alive {
			listen()
			if rtt > 0 {
				p.rtt.Store(int64(rtt))
			}
			for _, conn := range p.spares() {
				_ = conn.Close()
			}
		}
	}
}

func (p *peering) receivedBytes() (sum uint64) {
	for lane := range p.readers {
		if r := p.readers[lane].Load(); r != nil {
			sum += r.Progress()
		}
	}
	return sum
}

// spares are the other connections to the peer, which crossed dials, a crash or
// a second instance have left. Both ends keep the peering's.
func (p *peering) spares() (spares []network.Conn) {
	for _, conn := range p.link.s.host.Network().ConnsToPeer(p.conn.RemotePeer()) {
		if conn != p.conn && time.Since(conn.Stat().Opened) > spareAge {
			spares = append(spares, conn)
		}
	}
	return spares
}

func (p *peering) probeTime() time.Duration {
	return max(minProbe, 4*time.Duration(p.rtt.Load()))
}

// answersProbe tells a live peering from one whose peer has restarted.
func (p *peering) answersProbe(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, p.probeTime())
	defer cancel()
	return p.await(ctx, p.pulse.ask())
}

// reportDuplicate tells this node's operator, and the peer's, that a second
// instance of the peer was refused.
func (p *peering) reportDuplicate() {
	l := p.link
	l.s.mu.Lock()
	if !recent(l.duplicateAt) {
		l.s.logLater(log.Warnw, "duplicate: two running nodes have one peer ID", "validator", l.key.Short(), "peer", p.conn.RemotePeer())
	}
	l.duplicateAt = time.Now()
	l.s.mu.Unlock()
	p.pulse.mu.Lock()
	p.pulse.duplicate = true
	p.pulse.mu.Unlock()
	wait.Signal(p.pulse.hurry)
}

func (s *Service) noteDuplicate() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !recent(s.duplicateAt) {
		s.logLater(log.Warnw, ownDuplicateWarning)
	}
	s.duplicateAt = time.Now()
}
