package broadcast

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast/internal/pb"
)

const (
	version  = 1
	maxHello = 32 << 10
	// handshakeTimeout bounds each hello, of a peering or of a lane.
	handshakeTimeout = 5 * time.Second
	// maxPeerHandshakes covers two crossed hellos and their lanes.
	maxPeerHandshakes = 8
	// maxStrangerHandshakes is shared by all peers that no binding or pin names.
	maxStrangerHandshakes = 256
)

var (
	errCrossed   = errors.New("the two nodes already have a peering")
	errDuplicate = errors.New("another running node has the same peer ID")
)

func (s *Service) hello(id uint64) *pb.Hello {
	return &pb.Hello{
		Network:         s.store.Network(),
		Versions:        []uint32{version},
		Card:            s.store.OwnCard(),
		Instance:        s.instance,
		Peering:         id,
		MaxMessageBytes: MaxMessageSize,
		Channels:        true,
		HeartbeatMillis: uint32(s.cfg.Heartbeat.Milliseconds()),
	}
}

// sayHello tries to open a peering on conn. The time that it took to connect is
// the first guess at a round trip.
func (r *remote) sayHello(conn network.Conn, connecting time.Duration) error {
	s := r.s
	s.mu.Lock()
	// A peer that does not claim its pin would accept each hello, and see it end at once.
	if !r.wantsDial() || r.target.peer != conn.RemotePeer() || r.unclaimed && !r.target.claimed {
		s.mu.Unlock()
		return errCrossed
	}
	if err := r.refusal(); err != nil {
		s.mu.Unlock()
		return err
	}
	p := newPeering(r, conn, rand.Uint64())
	p.rtt.Store(int64(connecting))
	r.pending = p
	s.mu.Unlock()

	began := time.Now()
	err := streams.Call(p.tasks.Context(), conn, peeringProtocol, handshakeTimeout, s.hello(p.id), p.readAnswer)
	switch {
	case err == nil:
		return nil
	case p.tasks.Cancelled():
		err = errCrossed
	case time.Since(began) >= handshakeTimeout:
		err = fmt.Errorf("no answer to a hello in %v", handshakeTimeout)
		_ = conn.Close()
	case !p.answered:
		err = fmt.Errorf("hello: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	p.end("")
	return err
}

// readAnswer establishes p if the peer accepts its hello.
func (p *peering) readAnswer(stream *streams.Stream) error {
	r, s, began := p.remote, p.remote.s, time.Now()
	ctx, cancel := context.WithTimeout(p.tasks.Context(), handshakeTimeout)
	defer cancel()
	var answer pb.Hello
	if err := frame.Read(stream, &answer, maxHello); err != nil {
		return err
	}
	if p.answered = true; answer.Refusal != nil {
		return s.refused(answer.Refusal)
	}
	p.rtt.Store(int64(time.Since(began)))
	_, err := s.check(ctx, &answer, p.conn.RemotePeer())
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil && (r.pending != p || !p.establish(stream, &answer, nil)) {
		return errCrossed
	}
	if err != nil && ctx.Err() == nil {
		r.unclaimed = !r.target.claimed
	}
	return err
}

func (s *Service) refused(refusal *pb.Refusal) error {
	switch refusal.Code {
	case pb.Refusal_CODE_CROSSED:
		return errCrossed
	case pb.Refusal_CODE_DUPLICATE:
		s.noteDuplicate()
	}
	return fmt.Errorf("it refuses this node: %s", refusal.Reason)
}

// check returns the validator that a hello proves. Its errors read
// right on both nodes.
func (s *Service) check(ctx context.Context, hello *pb.Hello, from peer.ID) (*remote, error) {
	switch {
	case hello.Network != s.store.Network():
		return nil, fmt.Errorf("the networks differ: %.64q and %.64q", hello.Network, s.store.Network())
	case !slices.Contains(hello.Versions, version) || hello.MaxMessageBytes < MaxMessageSize:
		return nil, errors.New("the nodes share no version of the peering protocol: upgrade the older one")
	}
	if _, known := s.store.View().LookupPeer(from); !known {
		select {
		case s.verifying <- struct{}{}:
			defer func() { <-s.verifying }()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	owner, key, err := s.store.AddCard(hello.Card)
	if err != nil {
		return nil, fmt.Errorf("bad card: %w", err)
	}
	if owner != from {
		return nil, fmt.Errorf("the card belongs to %s, not to %s", owner, from)
	}
	if t := s.current(); t.remotes[key] == nil && key != t.self.Key && t.self.Err == nil {
		s.considerGuest(key, from)
	}
	t := s.current()
	entry, member := t.view.Lookup(key)
	switch {
	case t.self.Err != nil:
		return nil, fmt.Errorf("%s speaks for no validator: %w", s.host.ID(), t.self.Err)
	case !member:
		return nil, fmt.Errorf("%s is outside the validator set", key.Short())
	case entry.State == peerstore.Unknown || entry.State == peerstore.Invalid || !entry.Claimed:
		return nil, fmt.Errorf("%s: %s", key.Short(), entry.Reason)
	case entry.Peer != from || t.remotes[key] == nil:
		return nil, fmt.Errorf("%s speaks through %s, not through %s", key.Short(), entry.Peer, from)
	}
	return t.remotes[key], nil
}

// answerHello handles a peering that the other side opens.
func (s *Service) answerHello(ctx context.Context, stream *streams.Stream, hello *pb.Hello) error {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	r, err := s.check(ctx, hello, stream.Conn().RemotePeer())
	if err == nil {
		err = r.accept(ctx, stream, hello)
	}
	if err == nil {
		return nil
	}
	refusal := &pb.Refusal{Reason: reasonOf(err)}
	if errors.Is(err, errCrossed) {
		refusal.Code = pb.Refusal_CODE_CROSSED
	} else if errors.Is(err, errDuplicate) {
		refusal.Code = pb.Refusal_CODE_DUPLICATE
	}
	if frame.Write(stream, &pb.Hello{Refusal: refusal}) == nil {
		// A reset could overtake the refusal, so the opener ends the stream.
		_, _ = stream.Read(make([]byte, 1))
	}
	return err
}

// accept makes the peering that hello asks for, if it wins its contest.
func (r *remote) accept(ctx context.Context, stream *streams.Stream, hello *pb.Hello) error {
	s, conn := r.s, stream.Conn()
	// A peer that ends each peering at once must not flood the watchers and the log.
	s.mu.Lock()
	early := firstPause - time.Since(r.upAt)
	s.mu.Unlock()
	wait.Sleep(ctx, early)

	answer := s.hello(hello.Peering)
	s.mu.Lock()
	defer s.mu.Unlock()
	own, old := r.pending, r.live.Load()
	c := contest{lower: s.host.ID() < conn.RemotePeer(), sameInstance: old != nil && old.instance == hello.Instance}
	ownState, oldState := untested, untested
	for ctx.Err() == nil {
		if err := r.refusal(); err != nil {
			return err
		}
		c.ownHello, c.live = stateOf(own, r.pending, ownState), stateOf(old, r.live.Load(), oldState)
		switch c.decide() {
		case awaitOwnHello:
			ownState = own.test(ctx, own.up, own.conn != conn)
			continue
		case probeLive:
			oldState = old.test(ctx, old.heartbeats.ask(), true)
			continue
		case refuseCrossed:
			return errCrossed
		case refuseDuplicate:
			old.reportDuplicate()
			return errDuplicate
		case acceptRestart:
			old.abandon("it restarted", conn)
		case acceptHello:
			old.end("it opened a new peering")
		}
		r.pending.end("")
		if p := newPeering(r, conn, hello.Peering); !p.establish(stream, hello, answer) {
			p.end("")
			return errors.New("the node is closing, or a binding changed")
		}
		return nil
	}
	return ctx.Err()
}

// stateOf takes the rival at the hello's arrival, the one now, and what is known of the first.
func stateOf(first, now *peering, known rival) rival {
	switch {
	case now != nil && now != first:
		return newer
	case first == nil:
		return absent
	}
	return known
}

// test releases mu until p answers or ends. If its connection may be dead, it
// gets only a probe's time.
func (p *peering) test(ctx context.Context, answer <-chan struct{}, mayBeDead bool) rival {
	p.remote.s.mu.Unlock()
	defer p.remote.s.mu.Lock()
	if mayBeDead {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, max(minProbe, 4*time.Duration(p.rtt.Load())))
		defer cancel()
	}
	if p.await(ctx, answer) {
		return answering
	}
	return silent
}
