package flow

import (
	"bytes"
	"fmt"
	"sync"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/foggara/foggara/internal/wait"
)

// end is what a Writer and a Reader share: a stream, the reason why it ended,
// and one goroutine that writes to it, which exists only while the stream is in use.
type end struct {
	mu      sync.Mutex
	stream  network.Stream
	err     error
	done    chan struct{}
	changed wait.Change // the stream has ended, or a Writer's queue or ledger has shrunk
	workers sync.WaitGroup

	pump    func()
	pumping bool
	kicked  sync.Cond // wakes a pump that has stayed for more
	note    []byte    // nil when none waits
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
	first, stream := e.err == nil, e.stream
	if first {
		e.err = err
		close(e.done)
		e.changed.Notify()
		e.kicked.Signal()
	}
	e.mu.Unlock()
	if first && stream != nil {
		_ = stream.Reset()
	}
}

func deliverNote(onNote func([]byte) error, note []byte) error {
	if onNote == nil {
		return nil
	}
	return onNote(bytes.Clone(note))
}
