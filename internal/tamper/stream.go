package tamper

import (
	"bytes"
	"context"
	"regexp"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/foggara/foggara/internal/wait"
)

// Hellos, receipts and acks are shorter than minData, and a protobuf field may
// follow the data in the last few bytes of a write.
const minData, trailer = 128, 16

var (
	// Both ends write the protocol's name, as a line, before any data.
	protocolLine = regexp.MustCompile(`/[\w./-]+\n`)
	// The protocols in which a node passes on others' data, by whether it opened the stream.
	// What it writes at the other end are receipts, and it goes on sending those.
	relaying = map[bool]*regexp.Regexp{
		true:  regexp.MustCompile(`/meshsub/|/foggara/(coded|heads|statements)/`),
		false: regexp.MustCompile(`/foggara/(log|heads|snapshot)/`),
	}
)

type stream struct {
	network.MuxedStream
	t      *Tamperer
	opened bool

	mu            sync.Mutex // never held while writing
	named, relays bool
	dropped       bool
	lastDelayed   chan struct{} // closed once all that was held back has been written
}

func (s *stream) Write(p []byte) (int, error) {
	fault := s.faultFor(p)
	if fault.Drop {
		return len(p), nil
	}
	if fault.Corrupt && len(p) >= minData {
		p = bytes.Clone(p)
		p[len(p)-trailer]++
	}
	if fault.Delay > 0 || s.behind() {
		held := bytes.Clone(p)
		s.later(fault.Delay, func() error { _, err := s.MuxedStream.Write(held); return err })
		return len(p), nil
	}
	return s.MuxedStream.Write(p)
}

func (s *stream) faultFor(p []byte) Fault {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.named {
		for _, line := range protocolLine.FindAll(p, 2) {
			if !bytes.Contains(line, []byte("/multistream/")) && !s.named {
				s.named, s.relays = true, relaying[s.opened].Match(line)
			}
		}
		return Fault{}
	}
	if !s.relays {
		return Fault{}
	}
	now := s.t.current.Load()
	if now.Drop && !s.dropped {
		s.dropped = true
		context.AfterFunc(now.ctx, func() { _ = s.Reset() })
	}
	return Fault{Drop: s.dropped, Corrupt: now.Corrupt, Delay: now.Delay}
}

// behind reports whether something may still be held back.
func (s *stream) behind() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-s.lastDelayed:
		return false
	default:
		return s.lastDelayed != nil
	}
}

// later takes a step after delay, and after the steps before it.
func (s *stream) later(delay time.Duration, step func() error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	previous, done := s.lastDelayed, make(chan struct{})
	started := s.t.tasks.Go(func(ctx context.Context) {
		defer close(done)
		live := wait.Sleep(ctx, delay)
		if previous != nil {
			<-previous
		}
		if !live || step() != nil {
			_ = s.Reset()
		}
	})
	if started {
		s.lastDelayed = done
	}
}

func (s *stream) Close() error      { return s.inTurn(s.MuxedStream.Close) }
func (s *stream) CloseWrite() error { return s.inTurn(s.MuxedStream.CloseWrite) }

func (s *stream) inTurn(step func() error) error {
	if !s.behind() {
		return step()
	}
	s.later(0, step)
	return nil
}
