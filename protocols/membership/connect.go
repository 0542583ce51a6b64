package membership

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/secret"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/internal/text"
)

// Step is a stage of reaching a peer.
type Step string

// String returns the step's name.
func (s Step) String() string { return string(s) }

// The steps of Connect and Fetch, in order.
const (
	StepAddress Step = "address"
	StepResolve Step = "resolve"
	StepDial    Step = "dial"
	StepPeerID  Step = "peer ID"
	StepNetwork Step = "network check"
	StepFetch   Step = "fetch"
)

var (
	errNotFoggara = errors.New("the peer is not a Foggara node, or is still starting")
	errHungUp     = errors.New("the peer closed the connection: it may be full or shutting down")
)

// StepError is the error of Connect and Fetch.
type StepError struct {
	Addr multiaddr.Multiaddr
	Step Step
	Err  error
}

// Error returns one line that names the step and the cause.
func (e *StepError) Error() string {
	return text.Clean(fmt.Sprintf("cannot reach %s: %s step failed: %v", e.Addr, e.Step, e.Err))
}

// Unwrap returns the cause.
func (e *StepError) Unwrap() error { return e.Err }

// Connect dials addr, whatever the dial backoff, and returns once the peer has
// answered there and has passed the network check. addr ends in /p2p/ID, or is a
// bare /dnsaddr/NAME, of whose peers any will do. The error is a *StepError.
func (s *Service) Connect(ctx context.Context, addr multiaddr.Multiaddr) (peer.ID, error) {
	return firstOf(ctx, s.host, []multiaddr.Multiaddr{addr}, s.connect)
}

func (s *Service) connect(ctx context.Context, addr multiaddr.Multiaddr) (peer.ID, error) {
	if s.tasks.Cancelled() {
		return "", &StepError{addr, StepDial, ErrClosed}
	}
	transport, id := peer.SplitAddr(addr)
	// Before the dial, since a refusal can end the connection before that returns.
	verdict := make(chan error, 1)
	s.mu.Lock()
	s.waiters[id] = append(s.waiters[id], verdict)
	s.mu.Unlock()
	defer s.stopWaiting(id, verdict)

	if _, err := reach(ctx, s.host, addr); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	err := s.awaitCheck(ctx, id, verdict)
	if streams.Unsupported(err) {
		err = errNotFoggara
	}
	if err != nil {
		return "", &StepError{addr, StepNetwork, secret.Explain(err)}
	}
	if len(transport) > 0 {
		if err := dial.For(s.host).Probe(ctx, id, transport); err != nil {
			return "", connectedElsewhere(explainDial(addr, err))
		}
	}
	return id, nil
}

// awaitCheck has id checked on one connection after another, since those of
// crossed dials can be closed under it.
func (s *Service) awaitCheck(ctx context.Context, id peer.ID, verdict <-chan error) error {
	var last network.Conn
	for {
		conns := s.host.Network().ConnsToPeer(id)
		var n *neighbour
		s.mu.Lock()
		for _, conn := range conns {
			if open := s.neighbour(conn); open != nil {
				n, open.opens = open, true
				s.wake(open)
			}
		}
		member, closed := s.members[id] > 0, s.tasks.Cancelled()
		s.mu.Unlock()
		switch {
		case member:
			return nil
		case len(verdict) > 0:
			return <-verdict
		case closed:
			return ErrClosed
		case n == nil:
			return whyClosed(ctx, last)
		}
		last = n.conn
		select {
		case err := <-verdict:
			return err
		case <-n.ctx.Done():
		case <-ctx.Done():
			return fmt.Errorf("no answer from the peer: %w", ctx.Err())
		}
	}
}

// whyClosed asks a closed connection, which may be nil, whether a private node ended it.
func whyClosed(ctx context.Context, conn network.Conn) error {
	if conn != nil {
		err := streams.Call(ctx, conn, helloProtocol, stepTimeout, nil, func(*streams.Stream) error { return nil })
		if err := secret.Explain(err); errors.Is(err, secret.ErrRefused) {
			return err
		}
	}
	return errHungUp
}

// settle gives the calls of Connect that wait for id their verdict. The caller
// holds the lock.
func (s *Service) settle(id peer.ID, err error) {
	for _, verdict := range s.waiters[id] {
		verdict <- err
	}
	delete(s.waiters, id)
}

func (s *Service) stopWaiting(id peer.ID, verdict chan error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiters[id] = slices.DeleteFunc(s.waiters[id], func(c chan error) bool { return c == verdict }); len(s.waiters[id]) == 0 {
		delete(s.waiters, id)
	}
}

func connectedElsewhere(failure *StepError) error {
	failure.Err = fmt.Errorf("%w (the peer is connected by another address)", failure.Err)
	return failure
}
