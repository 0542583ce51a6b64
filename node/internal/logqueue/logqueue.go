// Package logqueue keeps a log's reader from stalling those who write to it.
package logqueue

import (
	"io"
	"sync"
	"time"
)

const (
	// maxBytes bounds the lines that wait.
	maxBytes = 4 << 20
	// syncTimeout is how long Sync waits for a reader that may never come.
	syncTimeout = 500 * time.Millisecond
)

// Writer passes lines on in order, and never blocks. It has a goroutine only
// while lines wait.
type Writer struct {
	out    io.Writer
	onLoss func(lines int)

	mu      sync.Mutex
	lines   [][]byte
	bytes   int
	lost    int
	drained chan struct{} // nil while nothing waits
}

// New returns a Writer to out. Once out has caught up, onLoss hears how many
// lines found no room; it may write.
func New(out io.Writer, onLoss func(lines int)) *Writer { return &Writer{out: out, onLoss: onLoss} }

func (w *Writer) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.bytes >= maxBytes {
		w.lost++
		return len(line), nil
	}
	w.lines, w.bytes = append(w.lines, append([]byte(nil), line...)), w.bytes+len(line)
	if w.drained == nil {
		w.drained = make(chan struct{})
		go w.drain()
	}
	return len(line), nil
}

func (w *Writer) drain() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.lines) > 0 {
		lines, bytes := w.lines, w.bytes
		w.lines = nil
		w.mu.Unlock()
		for _, line := range lines {
			_, _ = w.out.Write(line)
		}
		w.mu.Lock()
		w.bytes -= bytes
		if lost := w.lost; lost > 0 && w.bytes < maxBytes {
			w.lost = 0
			w.mu.Unlock()
			w.onLoss(lost)
			w.mu.Lock()
		}
	}
	close(w.drained)
	w.drained = nil
}

// Sync waits a short time for the lines so far to be written.
func (w *Writer) Sync() error {
	w.mu.Lock()
	drained := w.drained
	w.mu.Unlock()
	if drained != nil {
		select {
		case <-drained:
		case <-time.After(syncTimeout):
		}
	}
	return nil
}

// Close is Sync. It leaves out open.
func (w *Writer) Close() error { return w.Sync() }
