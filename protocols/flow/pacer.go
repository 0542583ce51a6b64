package flow

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/foggara/foggara/internal/wait"
)

const (
	// paceSlack is how far ahead of the pace a frame may leave: timers are no finer.
	paceSlack = time.Millisecond
	// unknownDelay settles probes without timing them.
	unknownDelay = time.Hour
)

// Pacer keeps bulk data from building a queue anywhere on the way to a peer, so
// that a vote on the same link does not wait. It learns each connection's
// capacity from the timing of receipts, and follows it as it changes. A node
// gives one Pacer to all its bulk streams, which then take turns by weight.
type Pacer struct {
	mu    sync.Mutex
	paths map[network.Conn]*path
	count atomic.Int64 // of paths

	uplinkMu sync.Mutex // taken after a path's
	uplink   uplink
}

// NewPacer returns a Pacer that knows no path yet.
func NewPacer() *Pacer {
	return &Pacer{paths: make(map[network.Conn]*path)}
}

func (p *Pacer) join(conn network.Conn) *path {
	p.mu.Lock()
	defer p.mu.Unlock()
	shared := p.paths[conn]
	if shared == nil {
		shared = &path{pacer: p}
		p.paths[conn] = shared
		p.count.Add(1)
	}
	shared.writers++
	return shared
}

func (p *Pacer) leave(conn network.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.paths[conn].writers--; p.paths[conn].writers == 0 {
		delete(p.paths, conn)
		p.count.Add(-1)
	}
}

// reserve returns how long n more bytes must wait before they leave the node.
func (p *Pacer) reserve(n int) time.Duration {
	p.uplinkMu.Lock()
	defer p.uplinkMu.Unlock()
	now := time.Now()
	return p.uplink.reserve(now, n).Sub(now) - paceSlack
}

// path runs one connection's window.
type path struct {
	pacer   *Pacer
	writers int // guarded by the Pacer's lock
	span    int // the uplink's, and guarded by its lock

	mu       sync.Mutex
	window   window
	inFlight int       // bytes whose receipt has been asked for
	next     time.Time // when the pace allows another frame
	line     []*turn   // the writers with something to send; the first goes next
	clock    float64   // the highest due that has had its turn
}

// turn is one writer's place in a path's line, which is in the order of due.
type turn struct {
	weight   float64
	minFrame int
	due      float64 // the bytes that it has sent, over its weight
	wake     chan struct{}
	held     bool // its last frame waited for the uplink, and not for the window
}

// probe is a frame that asked for a receipt, with the frames before it that did not.
type probe struct {
	total  uint64 // the stream's byte count after it
	bytes  int
	sent   time.Time
	flight int  // the path's, with it
	busy   bool // the window was in use, so its receipt says something about more
}

// await waits until a frame of about want bytes may leave, and returns the size
// that it may have. It returns 0 after done. The writer keeps its place in line
// until it calls rest, or the others would overtake it while it writes.
func (p *path) await(t *turn, want int, done <-chan struct{}) int {
	for {
		p.mu.Lock()
		if !slices.Contains(p.line, t) {
			t.due = max(t.due, p.clock) // a pause earns nothing
			p.enter(t)
		}
		p.window.open(max(int(p.pacer.count.Load()), 1))
		now, frame := time.Now(), p.window.frame(t.minFrame)
		early := p.next.Sub(now)
		open := p.line[0] == t && float64(p.inFlight) < p.window.size
		if open && early <= paceSlack {
			if oldest := now.Add(-paceSlack); p.next.Before(oldest) {
				p.next = oldest
			}
			p.next = p.next.Add(p.window.spacing(min(want, frame)))
			p.clock = t.due
			t.due += float64(min(want, frame)) / t.weight
			p.line = slices.Delete(p.line, 0, 1)
			if p.enter(t); p.line[0] != t {
				wait.Signal(p.line[0].wake)
			}
			p.mu.Unlock()
			return p.awaitUplink(t, min(want, frame), frame, done)
		}
		p.mu.Unlock()

		var paced <-chan time.Time
		if open {
			paced = time.After(early - paceSlack)
		}
		select {
		case <-paced:
		case <-t.wake:
		case <-done:
			return 0
		}
	}
}

func (p *path) awaitUplink(t *turn, n, frame int, done <-chan struct{}) int {
	early := p.pacer.reserve(n)
	if t.held = early > 0; t.held {
		select {
		case <-time.After(early):
		case <-done:
			return 0
		}
	}
	return frame
}

func (p *path) enter(t *turn) {
	i := len(p.line)
	for i > 0 && p.line[i-1].due > t.due {
		i--
	}
	p.line = slices.Insert(p.line, i, t)
}

// rest takes a writer with nothing to send out of the line. p may be nil.
func (p *path) rest(t *turn) {
	if p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.line = slices.DeleteFunc(p.line, func(other *turn) bool { return other == t })
		p.wakeFirst()
	}
}

func (p *path) wakeFirst() {
	if len(p.line) > 0 {
		wait.Signal(p.line[0].wake)
	}
}

func (p *path) launch(t *turn, total uint64, bytes int) probe {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.inFlight += bytes
	return probe{total, bytes, time.Now(), p.inFlight, !t.held && float64(p.inFlight) >= p.window.size/2}
}

// settle frees probes whose receipt has come, after waiting for delay at the reader.
func (p *path) settle(probes []probe, delay time.Duration) {
	if len(probes) == 0 {
		return
	}
	p.mu.Lock()
	bytes, used := 0, 0
	for _, probe := range probes {
		bytes += probe.bytes
		if probe.busy {
			used += probe.bytes
		}
	}
	p.inFlight -= bytes
	now, last := time.Now(), probes[len(probes)-1]
	if rtt := now.Sub(last.sent) - delay; rtt >= 0 {
		p.window.observe(now, last.sent, max(rtt, time.Microsecond), last.flight, used)
		p.pacer.uplinkMu.Lock()
		p.pacer.uplink.observe(now, last.sent, max(rtt-p.window.base(), 0), bytes, &p.span)
		p.pacer.uplinkMu.Unlock()
	}
	p.wakeFirst()
	p.mu.Unlock()
}
