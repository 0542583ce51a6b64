package tamper

import (
	"bytes"
	"context"
	"math/rand/v2"
	"regexp"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/foggara/foggara/internal/wait"
)

// Hellos, receipts and acks are shorter than minData. A write starts with its framing,
// and a protobuf field may follow the data in its last few bytes.
const minData, framing, trailer = 128, 8, 16

var (
	// Both ends write the protocol's name, as a line, before any data.
	protocolLine = regexp.MustCompile(`/[\w./-]+\n`)
	// The protocols in which a node passes on others' data, by whether it opened the stream.
	// What it writes at the other end are receipts, and it goes on sending those.
	relaying = map[bool]*regexp.Regexp{
		true:  regexp.MustCompile(`/meshsub/|/foggara/(coded|heads|statements)/|/circuit/relay/.*/stop`),
		false: regexp.MustCompile(`/foggara/(log|heads|snapshot|tunnel)/|/circuit/relay/.*/hop`),
	}
)

type stream struct {
	network.MuxedStream
	t      *Tamperer
	opened bool

	mu            sync.Mutex // never held while writing
	named, relays bool
	ours          bool // the protocol is one of the network's own
	dropped, lied bool
	lastDelayed   chan struct{} // closed once all that was held back has been written
}

func (s *stream) Write(p []byte) (int, error) {
	fault := s.faultFor(p)
	if fault.Drop {
		return len(p), nil
	}
	if rand.Float64() < fault.Misstate {
		if lie := misstateLast(p); lie != nil {
			s.resetAfterLie()
			if _, err := s.write(lie, fault); err != nil {
				return 0, err
			}
			return len(p), nil
		}
	}
	return s.write(p, fault)
}

func (s *stream) write(p []byte, fault Fault) (int, error) {
	if fault.Corrupt && len(p) >= minData {
		p = bytes.Clone(p)
		p[len(p)-trailer]++
	}
	if len(p) >= minData && rand.Float64() < fault.Scatter {
		s.resetAfterLie()
		p = append(bytes.Clone(p[:framing]), changeByte(p[framing:])...)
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
	opening := !s.named
	if opening {
		for _, line := range protocolLine.FindAll(p, 2) {
			if !bytes.Contains(line, []byte("/multistream/")) && !s.named {
				s.named, s.relays, s.ours = true, relaying[s.opened].Match(line), bytes.Contains(line, []byte("/foggara/"))
			}
		}
	}
	now, fault := s.t.current.Load(), Fault{}
	if s.ours {
		fault.Misstate = now.Misstate
	}
	if opening || !s.relays {
		return fault
	}
	if now.Drop && !s.dropped {
		s.dropped = true
		context.AfterFunc(now.ctx, func() { _ = s.Reset() })
	}
	fault.Drop, fault.Corrupt, fault.Scatter, fault.Delay = s.dropped, now.Corrupt, now.Scatter, now.Delay
	return fault
}

// resetAfterLie ends the stream with the fault, since the peer may believe a lie for as long as it lasts.
func (s *stream) resetAfterLie() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.lied {
		s.lied = true
		context.AfterFunc(s.t.current.Load().ctx, func() { _ = s.Reset() })
	}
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
