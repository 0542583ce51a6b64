package flow

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/foggara/foggara/internal/wait"
)

// A stream that holds more than its share of a Budget, while another lacks the
// room for one item, must move minProgress bytes in each patience.
const (
	patience    = 30 * time.Second
	minProgress = 512 << 10
)

// ErrStalled means that a stream stood still on memory that others needed.
var ErrStalled = errors.New("flow: it stalled on memory that other streams need")

// end is what a Writer and a Reader share: a stream, the reason why it ended,
// and one goroutine that writes to it, which exists only while the stream is in use.
type end struct {
	mu      sync.Mutex
	stream  network.Stream
	opening network.Stream // a Writer's, until the reader has reported
	err     error
	done    chan struct{}
	changed wait.Change // the stream has ended, or a Writer's queue or ledger has shrunk
	workers sync.WaitGroup

	pump    func()
	pumping bool
	kicked  sync.Cond // wakes a pump that has stayed for more
	note    []byte    // nil when none waits

	watching *time.Timer
	drop     func() // if set, frees memory when the stream ends
}

func (e *end) init(pump func()) {
	e.pump, e.done, e.kicked.L = pump, make(chan struct{}), &e.mu
}

// Done is closed when the stream has ended.
func (e *end) Done() <-chan struct{} { return e.done }

// Err says why the stream ended, and is nil until then.
func (e *end) Err() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.err
}

// Note sends a copy of a small message outside flow control. It replaces a
// note that has not left yet. One above MaxNoteSize ends the stream.
func (e *end) Note(note []byte) {
	if len(note) > MaxNoteSize {
		e.fail(fmt.Errorf("%w: a note of %d bytes, the limit is %d", ErrInvalid, len(note), MaxNoteSize))
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.note = append([]byte{}, note...)
	e.kick()
}

// Close resets the stream, and returns when its goroutines have ended.
func (e *end) Close() error {
	e.fail(ErrClosed)
	e.workers.Wait()
	return nil
}

// kick makes sure that the pump looks at the state once more. It needs mu.
func (e *end) kick() {
	if e.pumping {
		e.kicked.Signal()
	} else if e.err == nil && e.stream != nil {
		e.pumping = true
		e.workers.Add(1)
		go e.pump()
	}
}

func (e *end) fail(err error) {
	e.mu.Lock()
	first, stream := e.err == nil, cmp.Or(e.stream, e.opening)
	if first {
		e.err = err
		close(e.done)
		e.changed.Notify()
		if e.watching != nil {
			e.watching.Stop()
		}
		if e.drop != nil {
			e.drop()
		}
		e.kicked.Signal()
	}
	e.mu.Unlock()
	if first && stream != nil {
		_ = stream.Reset()
	}
}

// holder is a queue or an inbox. It gives its Account only while it holds more
// than its share for the peer.
type holder interface {
	holding() (a *Account, progress uint64)
}

// watch ends the stream if it stalls on memory that others need. It needs mu.
func (e *end) watch(h holder) {
	a, from := h.holding()
	if a == nil || e.watching != nil || e.err != nil {
		return
	}
	e.watching = time.AfterFunc(patience, func() {
		e.mu.Lock()
		stalled := false
		if a, to := h.holding(); to-from < minProgress {
			a.locked(func(p *pool) { stalled = time.Since(p.starvedAt) < patience })
		}
		e.watching = nil
		e.watch(h)
		e.mu.Unlock()
		if stalled {
			e.fail(ErrStalled)
		}
	})
}

func deliverNote(onNote func([]byte) error, note []byte) error {
	if onNote == nil {
		return nil
	}
	return onNote(bytes.Clone(note))
}
