package flow

import (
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
// gives one Pacer to all its bulk streams, which then take turns.
type Pacer struct {
	mu    sync.Mutex
	paths map[network.Conn]*path
	count atomic.Int64 // of paths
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
		shared = &path{pacer: p, turn: make(chan struct{}, 1), freed: make(chan struct{}, 1)}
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

// path runs one connection's window.
type path struct {
	pacer   *Pacer
	writers int           // guarded by the Pacer's lock
	turn    chan struct{} // held by the writer that goes next; waiters queue in order
	freed   chan struct{}

	mu       sync.Mutex
	window   window
	inFlight int       // bytes whose receipt has been asked for
	next     time.Time // when the pace allows another frame
}

// probe is a frame that asked for a receipt, with the frames before it that did not.
type probe struct {
	total uint64 // the stream's byte count after it
	bytes int
	sent  time.Time
	busy  bool // the window was in use, so its receipt says something about more
}

// await waits until a frame of about want bytes may leave, and returns the size
// that it may have. It returns 0 after done.
func (p *path) await(want int, done <-chan struct{}) int {
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-done:
		return 0
	}
	for {
		p.mu.Lock()
		p.window.open(max(int(p.pacer.count.Load()), 1))
		now, frame := time.Now(), p.window.frame()
		early := p.next.Sub(now)
		open := float64(p.inFlight) < p.window.size
		if open && early <= paceSlack {
			if oldest := now.Add(-paceSlack); p.next.Before(oldest) {
				p.next = oldest
			}
			p.next = p.next.Add(p.window.spacing(min(want, frame)))
			p.mu.Unlock()
			return frame
		}
		p.mu.Unlock()

		var paced <-chan time.Time
		if open {
			paced = time.After(early - paceSlack)
		}
		select {
		case <-paced:
		case <-p.freed:
		case <-done:
			return 0
		}
	}
}

func (p *path) launch(total uint64, bytes int) probe {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.inFlight += bytes
	return probe{total, bytes, time.Now(), float64(p.inFlight) >= p.window.size/2}
}

// settle frees probes whose receipt has come, after waiting for delay at the reader.
func (p *path) settle(probes []probe, delay time.Duration) {
	if len(probes) == 0 {
		return
	}
	p.mu.Lock()
	used := 0
	for _, probe := range probes {
		p.inFlight -= probe.bytes
		if probe.busy {
			used += probe.bytes
		}
	}
	now, sent := time.Now(), probes[len(probes)-1].sent
	if rtt := now.Sub(sent) - delay; rtt >= 0 {
		p.window.observe(now, sent, max(rtt, time.Microsecond), used)
	}
	p.mu.Unlock()
	wait.Signal(p.freed)
}
