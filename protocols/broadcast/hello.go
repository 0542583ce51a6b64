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
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast/internal/pb"
)

const (
	version  = 1
	maxHello = 32 << 10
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
		HeartbeatMillis: uint32(s.cfg.Heartbeat.Milliseconds()),
	}
}

// openStream opens a stream on this very connection, where Host.NewStream
// might pick a dead one, and sends first. The stream is reset when ctx ends,
// until disarm is called.
func openStream(ctx context.Context, conn network.Conn, id protocol.ID, first proto.Message) (_ network.Stream, disarm func() bool, _ error) {
	raw, err := conn.NewStream(ctx)
	if err != nil {
		return nil, nil, err
	}
	disarm = resetWhenDone(ctx, raw)
	stream := negotiated{raw, multistream.NewMSSelect(raw, id)}
	if err = raw.SetProtocol(id); err == nil {
		err = frame.Write(stream, first)
	}
	if err != nil {
		disarm()
		_ = raw.Reset()
		return nil, nil, err
	}
	return stream, disarm, nil
}

// negotiated agrees on the protocol along with the first message, which saves a round trip.
type negotiated struct {
	network.Stream
	lazy multistream.LazyConn
}

func (s negotiated) Read(b []byte) (int, error)  { return s.lazy.Read(b) }
func (s negotiated) Write(b []byte) (int, error) { return s.lazy.Write(b) }

// sayHello tries to open a peering on conn. The time that it took to connect is
// the first guess at a round trip.
func (l *link) sayHello(conn network.Conn, connecting time.Duration) error {
	s := l.s
	s.mu.Lock()
	// A peer that disowns its pin would accept each hello, and see it end at once.
	if !l.wantsDial() || l.target.peer != conn.RemotePeer() || l.disowned && !l.target.claimed {
		s.mu.Unlock()
		return errCrossed
	}
	p := newPeering(l, conn, rand.Uint64())
	p.rtt.Store(int64(connecting))
	l.pending = p
	s.mu.Unlock()

	ctx, cancel := context.WithTimeout(p.ctx, handshakeTimeout)
	defer cancel()
	err := p.exchangeHellos(ctx)
	if err == nil {
		return nil
	}
	switch {
	case p.ctx.Err() != nil:
		err = errCrossed
	case ctx.Err() != nil:
		err = fmt.Errorf("no answer to a hello in %v", handshakeTimeout)
		_ = conn.Close()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	p.end("")
	return err
}

func (p *peering) exchangeHellos(ctx context.Context) error {
	s, began := p.link.s, time.Now()
	stream, disarm, err := openStream(ctx, p.conn, peeringProtocol, s.hello(p.id))
	if err != nil {
		return fmt.Errorf("hello: %w", err)
	}
	var answer pb.Hello
	if err = frame.Read(stream, &answer, maxHello); err != nil {
		err = fmt.Errorf("hello: %w", err)
	} else if answer.Refusal != nil {
		err = s.refused(answer.Refusal)
	} else {
		p.rtt.Store(int64(time.Since(began)))
		if _, err = s.check(ctx, &answer, p.conn.RemotePeer()); err != nil && ctx.Err() == nil {
			s.mu.Lock()
			p.link.disowned = !p.link.target.claimed
			s.mu.Unlock()
		}
	}
	if err == nil && disarm() {
		s.mu.Lock()
		ok := p.link.pending == p && p.establish(stream, &answer, nil)
		s.mu.Unlock()
		if ok {
			return nil
		}
	}
	_ = stream.Reset()
	if err == nil {
		return errCrossed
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

// check returns the link of the validator that a hello proves. Its errors read
// right on both nodes.
func (s *Service) check(ctx context.Context, hello *pb.Hello, from peer.ID) (*link, error) {
	switch {
	case hello.Network != s.store.Network():
		return nil, fmt.Errorf("the networks differ: %.64q and %.64q", hello.Network, s.store.Network())
	case !slices.Contains(hello.Versions, version) || hello.MaxMessageBytes < MaxMessageSize:
		return nil, errors.New("the nodes share no version of the peering protocol: upgrade the older one")
	}
	if _, known := s.store.View().LookupPeer(from); !known {
		select {
		case s.admission.verifying <- struct{}{}:
			defer func() { <-s.admission.verifying }()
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
	t := s.current()
	entry, member := t.view.Lookup(key)
	switch {
	case t.self.Err != nil:
		return nil, fmt.Errorf("%s speaks for no validator: %w", s.host.ID(), t.self.Err)
	case !member:
		return nil, fmt.Errorf("%s is outside the validator set", key.Short())
	case entry.State == peerstore.Unknown || entry.State == peerstore.Invalid || !entry.Claimed:
		return nil, fmt.Errorf("%s: %s", key.Short(), entry.Reason)
	case entry.Peer != from || t.links[key] == nil:
		return nil, fmt.Errorf("%s speaks through %s, not through %s", key.Short(), entry.Peer, from)
	}
	return t.links[key], nil
}

// answerHello handles a peering that the other side opens.
func (s *Service) answerHello(ctx context.Context, stream network.Stream) bool {
	var hello pb.Hello
	if err := frame.Read(stream, &hello, maxHello); err != nil {
		return false
	}
	l, err := s.check(ctx, &hello, stream.Conn().RemotePeer())
	if err == nil {
		err = l.accept(ctx, stream, &hello)
	}
	if err == nil {
		return true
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
	return false
}

// accept makes the peering that hello asks for, unless a better one exists.
func (l *link) accept(ctx context.Context, stream network.Stream, hello *pb.Hello) error {
	s, conn := l.s, stream.Conn()
	// A peer that ends each peering at once must not flood the watchers and the log.
	s.mu.Lock()
	early := firstPause - time.Since(l.upAt)
	s.mu.Unlock()
	if early > 0 {
		wait.Sleep(ctx, early)
	}

	// Of two crossed hellos, that of the lower peer ID wins. It gets only a
	// probe's time to do so, in case it went into a dead connection.
	s.mu.Lock()
	mine := l.pending
	s.mu.Unlock()
	if mine != nil && s.host.ID() < conn.RemotePeer() {
		patience := time.After(mine.probeTime())
		if mine.conn == conn {
			patience = nil
		}
		select {
		case <-mine.up:
			return errCrossed
		case <-mine.ctx.Done():
		case <-patience:
		}
	}

	old := l.live.Load()
	if old != nil && old.answersProbe(ctx) {
		if old.instance == hello.Instance {
			return errCrossed
		}
		old.reportDuplicate()
		return errDuplicate
	}

	answer := s.hello(hello.Peering)
	s.mu.Lock()
	defer s.mu.Unlock()
	live := l.live.Load()
	if live != nil && live != old || l.pending != nil && l.pending != mine && s.host.ID() < conn.RemotePeer() {
		return errCrossed
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if old != nil && old.instance != hello.Instance {
		old.abandon("it restarted", conn)
	} else {
		old.end("it opened a new peering")
	}
	l.pending.end("")
	if p := newPeering(l, conn, hello.Peering); !p.establish(stream, hello, answer) {
		p.end("")
		return errors.New("the node is closing, or a binding changed")
	}
	return nil
}
