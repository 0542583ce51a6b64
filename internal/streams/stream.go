// Package streams is the one way in which a protocol opens and serves a libp2p
// stream. A stream begins with a hello, and does not outlive its context.
package streams

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/frame"
)

// Stream is a stream that is reset when its context ends.
type Stream struct {
	network.Stream
	disarm   func() bool
	leave    func() // frees its place at a Gate
	detached bool
}

// Bind resets s when ctx ends, until disarm is called.
func Bind(ctx context.Context, s network.Stream) (disarm func() bool) {
	return context.AfterFunc(ctx, func() { _ = s.Reset() })
}

// Open opens a stream on this very connection, where Host.NewStream would pick
// the peer's busiest one, which after a crash is the dead one. The stream's
// deadline is timeout from now. The caller ends it with End or Detach.
//
// A hello leaves with the protocol's name, which saves a round trip, and a peer
// that lacks the protocol fails the first Read. With a nil hello, Open waits for
// the peer to accept the protocol.
func Open(ctx context.Context, conn network.Conn, id protocol.ID, timeout time.Duration, hello proto.Message) (*Stream, error) {
	opening, cancel := context.WithTimeout(network.WithAllowLimitedConn(ctx, string(id)), timeout)
	defer cancel()
	raw, err := conn.NewStream(opening)
	if err != nil {
		return nil, err
	}
	s := &Stream{Stream: raw, disarm: Bind(ctx, raw)}
	s.Allow(timeout)
	switch err = raw.SetProtocol(id); {
	case err != nil:
	case hello == nil:
		err = multistream.SelectProtoOrFail(id, raw)
	default:
		s.Stream = negotiate(raw, id)
		err = frame.Write(s, hello)
	}
	if err != nil {
		return nil, s.End(err)
	}
	return s, nil
}

// Call runs exchange on a stream from Open, and ends it.
func Call(ctx context.Context, conn network.Conn, id protocol.ID, timeout time.Duration, hello proto.Message, exchange func(*Stream) error) error {
	s, err := Open(ctx, conn, id, timeout, hello)
	if err != nil {
		return err
	}
	return s.End(exchange(s))
}

// Allow sets the deadline to d from now.
func (s *Stream) Allow(d time.Duration) { _ = s.SetDeadline(time.Now().Add(d)) }

// Detach hands the stream over to an owner that outlives the context, without a
// deadline. If the context has ended already, the stream is reset all the same.
func (s *Stream) Detach() network.Stream {
	s.disarm()
	s.detached = true
	_ = s.SetDeadline(time.Time{})
	return s.Stream
}

// End closes the stream, or resets it if err is not nil, and returns err. It
// leaves a detached stream to its owner, unless there is an error.
func (s *Stream) End(err error) error {
	defer s.disarm()
	if err != nil {
		_ = s.Reset()
	} else if !s.detached {
		_ = s.Close()
	}
	return err
}

// Unsupported reports whether err says that the peer lacks the protocol.
func Unsupported(err error) bool { return errors.Is(err, multistream.ErrNotSupported[protocol.ID]{}) }

// negotiating steps aside once a Read has brought data, and so the peer's consent.
type negotiating struct {
	network.Stream
	lazy atomic.Pointer[multistream.LazyConn]
}

func negotiate(raw network.Stream, id protocol.ID) *negotiating {
	s := &negotiating{Stream: raw}
	s.lazy.Store(new(multistream.NewMSSelect(raw, id)))
	return s
}

func (s *negotiating) Read(b []byte) (int, error) {
	lazy := s.lazy.Load()
	if lazy == nil {
		return s.Stream.Read(b)
	}
	n, err := (*lazy).Read(b)
	if n > 0 {
		s.lazy.Store(nil)
	}
	return n, err
}

func (s *negotiating) Write(b []byte) (int, error) {
	if lazy := s.lazy.Load(); lazy != nil {
		return (*lazy).Write(b)
	}
	return s.Stream.Write(b)
}
