// Package shaper puts a slow, long link with a plain FIFO between real sockets
// on loopback, so that a test can see the queue that bulk data builds.
//
// A [Link] is one direction of a path. A [Proxy] carries TCP or UDP over two of
// them, and proxies that are given the same Link share its rate and its queue,
// as the peers of one node share its uplink.
//
// The rate counts the bytes that the sockets carry, without IP, TCP or UDP
// headers. A TCP proxy ends the connection on each side, so the kernel's
// congestion control never sees the link and a full queue pushes back where a
// router would drop. The shaper runs on the real clock only; for virtual time,
// loss and partitions there is package simlink.
package shaper

import (
	"context"
	"sync"
	"time"

	"github.com/foggara/foggara/internal/tasks"
	"github.com/foggara/foggara/internal/wait"
)

// tick is the shortest sleep of a link. Packets due within it leave together,
// which saves wake-ups and makes a packet late by at most this much, never early.
const tick = 250 * time.Microsecond

// Config describes one direction of a path.
type Config struct {
	// Rate is in bits per second. Zero is unlimited.
	Rate int
	// Delay is the one-way propagation delay.
	Delay time.Duration
	// Queue bounds the bytes waiting to be sent. An empty queue takes one packet of any size.
	Queue int
}

// Stats counts what a link has done since it was made.
type Stats struct {
	// Delivered is the bytes that reached the far end.
	Delivered int
	// Dropped is the datagrams that met a full queue.
	Dropped int
	// Queued is the bytes waiting now.
	Queued int
}

type packet struct {
	data    []byte
	deliver func([]byte) // must not block
	at      time.Time    // in the queue, when it entered; in flight, when it arrives
}

// Link is a byte-bounded FIFO, drained at a rate, followed by a delay. It keeps
// packets in order and is safe for concurrent use.
type Link struct {
	wake  chan struct{}
	tasks *tasks.Group

	mu      sync.Mutex
	cfg     Config
	stats   Stats
	queue   []packet
	flight  []packet
	idleAt  time.Time     // when the last packet finished leaving the queue
	drained chan struct{} // non-nil while a sender waits for room
	closed  bool
}

// NewLink starts a link. Close it after the proxies that use it.
func NewLink(cfg Config) *Link {
	l := &Link{cfg: cfg, wake: make(chan struct{}, 1), tasks: tasks.New(context.Background())}
	l.tasks.Go(l.run)
	return l
}

// Set changes the link. The queue drains at the new rate from now on; packets
// that have left it keep their time of arrival.
func (l *Link) Set(cfg Config) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.transmit(time.Now())
	l.cfg = cfg
	wait.Signal(l.wake)
}

// Stats returns the link's counters.
func (l *Link) Stats() Stats {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.transmit(time.Now())
	return l.stats
}

// Close stops the link and discards what it holds.
func (l *Link) Close() {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.tasks.Stop()
}

// sendOrDrop queues a datagram, or drops it if the queue is full.
func (l *Link) sendOrDrop(data []byte, deliver func([]byte)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.enqueue(data, deliver) {
		l.stats.Dropped++
	}
}

// sendOrWait queues a segment as soon as there is room. It reports false if the
// link closed or cancel fired first.
func (l *Link) sendOrWait(cancel <-chan struct{}, data []byte, deliver func([]byte)) bool {
	for {
		l.mu.Lock()
		if l.enqueue(data, deliver) {
			l.mu.Unlock()
			return true
		}
		if l.drained == nil {
			l.drained = make(chan struct{})
			wait.Signal(l.wake)
		}
		drained := l.drained
		l.mu.Unlock()
		select {
		case <-drained:
		case <-cancel:
			return false
		case <-l.tasks.Context().Done():
			return false
		}
	}
}

func (l *Link) enqueue(data []byte, deliver func([]byte)) bool {
	now := time.Now()
	l.transmit(now)
	if l.closed || len(l.queue) > 0 && l.stats.Queued+len(data) > l.cfg.Queue {
		return false
	}
	if len(l.queue) == 0 && len(l.flight) == 0 {
		wait.Signal(l.wake)
	}
	l.queue = append(l.queue, packet{data: data, deliver: deliver, at: now})
	l.stats.Queued += len(data)
	return true
}

// departure is when the head of the queue will have left it. It follows from
// the departure before it and not from the clock, so late wake-ups cost no rate.
func (l *Link) departure() time.Time {
	head := l.queue[0]
	start := head.at
	if l.idleAt.After(start) {
		start = l.idleAt
	}
	if l.cfg.Rate == 0 {
		return start
	}
	return start.Add(time.Duration(len(head.data)) * 8 * time.Second / time.Duration(l.cfg.Rate))
}

// transmit moves what has left the queue by now into flight.
func (l *Link) transmit(now time.Time) {
	for len(l.queue) > 0 {
		left := l.departure()
		if left.After(now) {
			return
		}
		p := pop(&l.queue)
		p.at = left.Add(l.cfg.Delay)
		l.flight = append(l.flight, p)
		l.idleAt = left
		l.stats.Queued -= len(p.data)
		if l.drained != nil {
			close(l.drained)
			l.drained = nil
		}
	}
}

// step appends the packets that have arrived to due, and says how long the link may sleep.
func (l *Link) step(due []packet) ([]packet, time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	l.transmit(now)
	for len(l.flight) > 0 && !l.flight[0].at.After(now) {
		l.stats.Delivered += len(l.flight[0].data)
		due = append(due, pop(&l.flight))
	}
	sleep := time.Hour
	if len(l.flight) > 0 {
		sleep = l.flight[0].at.Sub(now)
	}
	if len(l.queue) > 0 {
		next := l.departure().Sub(now)
		if l.drained == nil {
			next += l.cfg.Delay
		}
		sleep = min(sleep, next)
	}
	return due, max(sleep, tick)
}

func (l *Link) run(ctx context.Context) {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	var due []packet
	for {
		var sleep time.Duration
		due, sleep = l.step(due[:0])
		timer.Reset(sleep)
		for _, p := range due {
			p.deliver(p.data)
		}
		clear(due)
		select {
		case <-timer.C:
		case <-l.wake:
		case <-ctx.Done():
			return
		}
	}
}

func pop(q *[]packet) packet {
	p := (*q)[0]
	(*q)[0] = packet{}
	*q = (*q)[1:]
	return p
}
