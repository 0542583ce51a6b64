package broadcast

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/foggara/foggara/internal/frame"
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

// heartbeats is one side of a peering's control stream. A peering lives while the peer
// echoes newer ones, so a cut in either direction ends it on both sides.
//
// On TCP a heartbeat waits behind the messages sent before it, which on a slow
// link can take longer than the timeout. So their arrival counts as life too.
type heartbeats struct {
	interval time.Duration

	mu               sync.Mutex
	timer            *time.Timer // sends the next, so that an idle peering needs no goroutine for that
	sending, hurried bool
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

func (h *heartbeats) start(own time.Duration, theirMillis uint32) {
	h.interval = own
	if theirMillis > 0 {
		h.interval = min(own, max(time.Duration(theirMillis)*time.Millisecond, minHeartbeat))
	}
}

func (h *heartbeats) next(received uint64) *pb.Heartbeat {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.sent++
	h.sentAt[h.sent%uint64(len(h.sentAt))] = time.Now()
	beat := &pb.Heartbeat{Seq: h.sent, Echo: h.heard, Probe: h.probe, Duplicate: h.duplicate, ReceivedBytes: received}
	if h.heard > 0 {
		beat.EchoDelayMicros = uint64(time.Since(h.heardAt).Microseconds())
	}
	if h.probe {
		beat.Padding = make([]byte, probePadding)
	}
	h.probe, h.duplicate, h.hurried = false, false, false
	return beat
}

// hear reports whether beat shows the peer alive, and a round trip if it measures one.
func (h *heartbeats) hear(beat *pb.Heartbeat) (alive bool, rtt time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if beat.Seq > h.heard {
		h.heard, h.heardAt = beat.Seq, time.Now()
	}
	if beat.Probe {
		h.hurry()
	}
	if beat.ReceivedBytes > h.delivered {
		h.delivered, h.doubted, alive = beat.ReceivedBytes, false, true
	}
	if beat.Echo <= h.echoed || beat.Echo > h.sent {
		return alive, 0
	}
	h.echoed, h.doubted = beat.Echo, false
	if h.answered != nil && h.echoed >= h.probed {
		close(h.answered)
		h.answered = nil
	}
	if kept := uint64(len(h.sentAt)); h.sent-h.echoed < kept {
		elapsed := uint64(time.Since(h.sentAt[h.echoed%kept]).Microseconds())
		rtt = time.Duration(elapsed-min(beat.EchoDelayMicros, elapsed)) * time.Microsecond
	}
	return true, rtt
}

// silent is called each half timeout without a sign of life. It reports whether
// that has happened before, with no backlog arriving since.
func (h *heartbeats) silent(received uint64) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	silent := h.doubted && received-h.received < minBacklog
	h.doubted, h.received = true, received
	return silent
}

// ask sends a probe, unless one is out. The channel closes on its answer.
func (h *heartbeats) ask() <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.answered == nil {
		h.answered, h.probed, h.probe = make(chan struct{}), h.sent+1, true
		h.hurry()
	}
	return h.answered
}

// hurry asks for a heartbeat out of turn. It needs h.mu.
func (h *heartbeats) hurry() {
	if h.hurried = true; h.timer != nil && !h.sending {
		h.timer.Reset(0)
	}
}

// setSending reports whether that is a change. The end of a send sets the time of the next.
func (h *heartbeats) setSending(sending bool) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.sending == sending {
		return false
	}
	if h.sending = sending; !sending {
		if h.timer.Reset(h.interval); h.hurried {
			h.hurry()
		}
	}
	return true
}

// startHeartbeats sends them until the peering's tasks end.
func (p *peering) startHeartbeats() (stop func() bool) {
	h := &p.heartbeats
	h.ask() // for a first round trip time
	h.mu.Lock()
	defer h.mu.Unlock()
	h.timer = time.AfterFunc(0, func() {
		if !p.tasks.Enter() {
			return
		}
		defer p.tasks.Exit()
		if !h.setSending(true) {
			return
		}
		defer h.setSending(false)
		if err := frame.Write(p.control, h.next(p.received())); err != nil {
			p.fail(err)
		}
	})
	return h.timer.Stop
}

func (p *peering) readHeartbeats() error {
	s := p.remote.s
	var silence *time.Timer
	listen := func() { silence.Reset(s.cfg.Timeout / 2) }
	silence = time.AfterFunc(s.cfg.Timeout, func() {
		if p.heartbeats.silent(p.received()) {
			p.fail(fmt.Errorf("%w for %v", errSilent, s.cfg.Timeout))
		} else if !p.tasks.Cancelled() {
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
		if alive, rtt := p.heartbeats.hear(&beat); alive {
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

// spares are the other connections to the peer, which crossed dials, a crash or
// a second instance have left. Both ends keep the peering's.
func (p *peering) spares() (spares []network.Conn) {
	for _, conn := range p.remote.s.host.Network().ConnsToPeer(p.conn.RemotePeer()) {
		if conn != p.conn && time.Since(conn.Stat().Opened) > spareAge {
			spares = append(spares, conn)
		}
	}
	return spares
}

// reportDuplicate tells this node's operator, and the peer's, that a second
// instance of the peer was refused. It needs mu.
func (p *peering) reportDuplicate() {
	r := p.remote
	if !recent(r.duplicateAt) {
		r.s.logLater(log.Warnw, "duplicate: two running nodes have one peer ID", "validator", r.key.Short(), "peer", p.conn.RemotePeer())
	}
	r.duplicateAt = time.Now()
	p.heartbeats.mu.Lock()
	p.heartbeats.duplicate = true
	p.heartbeats.hurry()
	p.heartbeats.mu.Unlock()
}

func (s *Service) noteDuplicate() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !recent(s.duplicateAt) {
		s.logLater(log.Warnw, ownDuplicateWarning)
	}
	s.duplicateAt = time.Now()
}
