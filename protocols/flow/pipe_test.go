package flow

import (
	"bytes"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/stretchr/testify/require"
)

// fifo is one direction of a link with an endless queue, for virtual time.
type fifo struct {
	mu     sync.Mutex
	rate   float64 // bit/s; 0 is unlimited
	delay  time.Duration
	jitter func() time.Duration
	busy   time.Time
	// What is due in the first pause of every period arrives when the pause ends.
	period, pause time.Duration
}

func (f *fifo) arrival(size int) time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	if now := time.Now(); f.busy.Before(now) {
		f.busy = now
	}
	if f.rate > 0 {
		f.busy = f.busy.Add(time.Duration(float64(size) * 8 / f.rate * float64(time.Second)))
	}
	due := f.busy.Add(f.delay)
	if f.jitter != nil {
		due = due.Add(f.jitter())
	}
	if resumed := due.Truncate(f.period).Add(f.pause); resumed.After(due) {
		return resumed
	}
	return due
}

// queue is how long a vote would wait now.
func (f *fifo) queue() time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	return max(time.Until(f.busy), 0)
}

func (f *fifo) set(rate float64, delay time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.rate, f.delay = rate, delay
}

type packet struct {
	data []byte
	due  time.Time
}

type pipeConn struct {
	network.Conn
	_ byte // distinct values need distinct addresses
}

// pipeEnd has the parts of a stream that this package uses.
type pipeEnd struct {
	network.Stream
	conn    network.Conn
	link    *fifo
	in, out chan packet
	rest    []byte
	writes  int
	reset   chan struct{}
	once    *sync.Once
}

func newPipe(conn network.Conn, forward, back *fifo) (writing, reading *pipeEnd) {
	there, here := make(chan packet, 1<<14), make(chan packet, 1<<14)
	reset, once := make(chan struct{}), new(sync.Once)
	return &pipeEnd{conn: conn, link: forward, in: here, out: there, reset: reset, once: once},
		&pipeEnd{conn: conn, link: back, in: there, out: here, reset: reset, once: once}
}

func plainPipe() (writing, reading *pipeEnd) {
	return newPipe(&pipeConn{}, &fifo{delay: time.Millisecond}, &fifo{delay: time.Millisecond})
}

func (p *pipeEnd) Write(b []byte) (int, error) {
	p.writes++
	select {
	case p.out <- packet{bytes.Clone(b), p.link.arrival(len(b))}:
		return len(b), nil
	case <-p.reset:
		return 0, network.ErrReset
	}
}

func (p *pipeEnd) Read(b []byte) (int, error) {
	if len(p.rest) == 0 {
		select {
		case next := <-p.in:
			time.Sleep(time.Until(next.due))
			p.rest = next.data
		case <-p.reset:
			return 0, network.ErrReset
		}
	}
	n := copy(b, p.rest)
	p.rest = p.rest[n:]
	return n, nil
}

func (p *pipeEnd) Reset() error {
	p.once.Do(func() { close(p.reset) })
	return nil
}

func (p *pipeEnd) SetDeadline(time.Time) error { return nil }
func (p *pipeEnd) Conn() network.Conn          { return p.conn }

// open runs a flow stream over a pipe until the test ends.
func open(t *testing.T, writing, reading network.Stream, wc WriterConfig, rc ReaderConfig) (*Writer, *Reader) {
	t.Helper()
	if rc.MaxItem == 0 {
		rc.MaxItem = 16 << 20
	}
	r, err := NewReader(reading, rc)
	require.NoError(t, err)
	t.Cleanup(func() { _ = r.Close() })
	w, err := NewWriter(writing, wc)
	require.NoError(t, err)
	t.Cleanup(func() { _ = w.Close() })
	return w, r
}
