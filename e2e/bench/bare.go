package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"sync"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/foggara/foggara/internal/wait"
)

const bareProtocol = "/bench/bare/1"

// bare is the ceiling for a libp2p transport: one long-lived stream for each
// peer, whose writer sends all that waits in one write. It has no lanes, bounds
// or receipts, and its receiver copies nothing.
func bare(t transport) contender {
	start := func(ctx context.Context, e *env, topo topology, deliver deliverFunc) (sendFunc, error) {
		hosts, err := newHosts(e, t, topo.nodes)
		if err != nil {
			return nil, err
		}
		for i, h := range hosts {
			h.SetStreamHandler(bareProtocol, func(s network.Stream) {
				e.fail(readFrames(s, func(payload []byte) { deliver(i, payload) }))
			})
		}
		if err := connectHosts(ctx, hosts, topo.edges()); err != nil {
			return nil, err
		}
		writers := make([][]*coalescer, topo.senders)
		for from := range writers {
			for to, h := range hosts {
				if to == from {
					continue
				}
				s, err := hosts[from].NewStream(ctx, h.ID(), bareProtocol)
				if err != nil {
					return nil, err
				}
				w := &coalescer{wake: make(chan struct{}, 1)}
				writers[from] = append(writers[from], w)
				context.AfterFunc(ctx, func() { _ = s.Reset(); wait.Signal(w.wake) })
				e.spawn(func() error { return w.run(ctx, s) })
			}
		}
		return func(from int, payload []byte) error {
			for _, w := range writers[from] {
				w.add(payload)
			}
			return nil
		}, nil
	}
	return contender{name: "Bare stream, " + t.name, rival: true, window: fullWindow, start: start}
}

type coalescer struct {
	wake    chan struct{}
	mu      sync.Mutex
	waiting []byte
}

func (c *coalescer) add(payload []byte) {
	c.mu.Lock()
	first := len(c.waiting) == 0
	c.waiting = append(binary.BigEndian.AppendUint16(c.waiting, uint16(len(payload))), payload...)
	c.mu.Unlock()
	if first {
		wait.Signal(c.wake)
	}
}

func (c *coalescer) run(ctx context.Context, w io.Writer) error {
	var batch []byte
	for <-c.wake; ctx.Err() == nil; <-c.wake {
		c.mu.Lock()
		batch, c.waiting = c.waiting, batch[:0]
		c.mu.Unlock()
		if _, err := w.Write(batch); err != nil {
			return err
		}
	}
	return nil
}

func readFrames(s io.Reader, handle func([]byte)) error {
	r := bufio.NewReaderSize(s, 32<<10)
	for {
		header, err := r.Peek(2)
		if err != nil {
			return err
		}
		frame, err := r.Peek(2 + int(binary.BigEndian.Uint16(header)))
		if err != nil {
			return err
		}
		handle(frame[2:])
		_, _ = r.Discard(len(frame))
	}
}
