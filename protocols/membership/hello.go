package membership

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/statement"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/membership/internal/pb"
)

const (
	helloRate  = 2 // per second and connection; more are made to wait
	helloBurst = 8

	// refusalLinger is how long a refused peer has to read the answer and hang up.
	refusalLinger = 2 * time.Second
	maxRefusals   = 1024
	refusalLogGap = 10 * time.Second
	// refusalWarning is how long a refusal stays in Warnings.
	refusalWarning = 5 * time.Minute
)

// ErrOtherNetwork is matched by the error for a peer of another network.
var ErrOtherNetwork = peerstore.ErrOtherNetwork

type refusal struct {
	err error
	at  time.Time
}

// greeting is this node's hello, and the ID of the card in it.
type greeting struct {
	*pb.Hello
	card statement.ID
}

func (s *Service) greeting(to peer.ID) greeting {
	s.refreshAddrs() // which can depend on where this very connection comes from
	own := s.held.Own()
	hello := &pb.Hello{Network: s.store.Network(), Card: own.Data}
	s.mu.Lock()
	s.refreshInterest()
	interest := s.interest
	hello.Generation = s.generation
	s.mu.Unlock()
	encodeInterest(hello, interest)
	held, _ := s.held.Since(0, func(st statement.Statement) bool { return interest.Covers(st.Key) })
	hello.Held = s.digest(held, to)
	return greeting{hello, own.ID}
}

// refreshInterest has every member told if the store's interest has changed.
// The caller holds the lock.
func (s *Service) refreshInterest() {
	if interest := s.held.Interest(); !interest.Equal(s.interest) {
		s.interest = interest
		s.generation++
		for _, n := range s.neighbours {
			s.wake(n)
		}
	}
}

func (s *Service) openHello(n *neighbour) error {
	return streams.Call(n.ctx, n.conn, helloProtocol, stepTimeout, nil, func(stream *streams.Stream) error {
		ours := s.greeting(n.peer)
		if err := frame.Write(stream, ours.Hello); err != nil {
			return err
		}
		theirs := new(pb.Hello)
		if err := frame.Read(stream, theirs, maxHelloSize); err != nil {
			return err
		}
		interest, err := checkHello(theirs)
		if err != nil {
			return err
		}
		if theirs.Network != ours.Network {
			err := s.refuse(n, theirs)
			_ = n.conn.Close()
			return err
		}
		s.admit(n, ours)
		s.learn(n, theirs, interest)
		return nil
	})
}

func (s *Service) answerHello(n *neighbour, stream *streams.Stream, theirs *pb.Hello) error {
	interest, err := checkHello(theirs)
	if err != nil {
		return err
	}
	if err := n.hellos.Wait(n.ctx); err != nil {
		return err
	}
	ours := s.greeting(n.peer)
	if theirs.Network != ours.Network {
		refused := s.refuse(n, theirs)
		// Closing at once could lose the answer, which tells the peer why.
		stream.Allow(refusalLinger)
		if frame.Write(stream, ours.Hello) == nil {
			_, _ = io.CopyN(io.Discard, stream, maxHelloSize)
		}
		_ = n.conn.Close()
		return refused
	}
	// Before the answer, so that a peer whose Connect has returned is a member here.
	s.admit(n, ours)
	if err := frame.Write(stream, ours.Hello); err != nil {
		return err
	}
	_ = stream.Close()
	s.learn(n, theirs, interest)
	return nil
}

// admit makes n a member that has been told ours.
func (s *Service) admit(n *neighbour, ours greeting) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n.ctx.Err() != nil {
		return
	}
	if !n.member {
		n.member = true
		s.members[n.peer]++
		s.roster.add(n.peer)
		s.refusals.Remove(n.peer)
	}
	n.told = max(n.told, ours.Generation)
	if ours.Card != nil {
		n.note(ours.card)
	}
	s.settle(n.peer, nil)
	s.wake(n)
}

// learn takes in the card and the interest from n's hello.
func (s *Service) learn(n *neighbour, hello *pb.Hello, interest statement.Interest) {
	s.takeCard(n.ctx, n, hello.Card)
	s.mu.Lock()
	defer s.mu.Unlock()
	if hello.Generation < n.generation {
		return
	}
	if n.generation = hello.Generation; n.interest != nil && n.interest.Equal(interest) {
		return
	}
	if slices.Equal(interest.Keys, s.interest.Keys) {
		interest.Keys = s.interest.Keys // most nodes have the same set: keep one copy
	}
	n.interest, n.cursor, n.behind, n.held = &interest, 0, true, nil
	if len(hello.Held) == sha256.Size {
		n.held = hello.Held
	}
	n.resets++
	s.wake(n)
}

// takeCard takes in the card from a hello, if there is one.
func (s *Service) takeCard(ctx context.Context, n *neighbour, card []byte) {
	if len(card) == 0 {
		return
	}
	if id, err := s.take(ctx, n.peer, card); err == nil {
		s.mu.Lock()
		n.note(id)
		s.mu.Unlock()
	}
}

// refuse notes that n is on another network, and returns that as an error.
func (s *Service) refuse(n *neighbour, hello *pb.Hello) error {
	err := fmt.Errorf("%w: peer %s is on %q, this node is on %q: check the address, and the name in network.toml",
		ErrOtherNetwork, n.peer, hello.Network, s.store.Network())
	s.refused.Add(1)
	s.refusalLog.Do(func() { log.Warnw("connection refused", "addr", n.conn.RemoteMultiaddr(), "err", err) })
	s.mu.Lock()
	s.refusals.Add(n.peer, refusal{err, time.Now()})
	s.settle(n.peer, err)
	s.mu.Unlock()
	// The store refuses the card, and keeps from it why a validator is unknown.
	ctx, cancel := context.WithTimeout(s.tasks.Context(), refusalLinger/2)
	defer cancel()
	s.takeCard(ctx, n, hello.Card)
	return err
}

// Refusal returns why id was last refused, or nil if it has passed the check
// since, was never refused, or is no longer remembered.
func (s *Service) Refusal(id peer.ID) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, _ := s.refusals.Peek(id)
	return r.err
}

// Warnings returns one line about the latest refusal, if it was recent.
func (s *Service) Warnings() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	recent := slices.DeleteFunc(s.refusals.Values(), func(r refusal) bool { return time.Since(r.at) > refusalWarning })
	if len(recent) == 0 {
		return nil
	}
	line := "refused a connection: " + recent[len(recent)-1].err.Error()
	if len(recent) > 1 {
		line += fmt.Sprintf(" (%d peers in all)", len(recent))
	}
	return []string{line}
}
