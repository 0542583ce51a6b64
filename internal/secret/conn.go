package secret

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/core/transport"
	"github.com/multiformats/go-multistream"
	"github.com/quic-go/quic-go"
)

const (
	protocolID protocol.ID = "/foggara/secret/1"

	// linger lets a refused peer open the stream on which it will see the reason.
	linger = 500 * time.Millisecond
	// maxEarly bounds the streams of a listener that overtake its proof.
	maxEarly = 16
)

// conn is a connection during the exchange, and after one that succeeded.
type conn struct {
	transport.CapableConn
	// early has the streams that the peer opens up to the proof and one more, since
	// a wait for a stream cannot be called off. Left in the transport's backlog,
	// their data would count against no limit.
	early  chan network.MuxedStream
	shared atomic.Pointer[[]Key] // nil until proved

	stream  network.MuxedStream // of the exchange
	reading chan struct{}       // closed when the listener has stopped reading it
}

func newConn(raw transport.CapableConn) *conn {
	c := &conn{CapableConn: raw, early: make(chan network.MuxedStream, maxEarly)}
	go c.acceptEarly()
	return c
}

func (c *conn) acceptEarly() {
	defer close(c.early)
	for c.shared.Load() == nil {
		s, err := c.CapableConn.AcceptStream()
		if err != nil {
			return
		}
		select {
		case c.early <- s:
		default:
			_ = s.ResetWithError(network.StreamResourceLimitExceeded)
		}
	}
}

func (c *conn) AcceptStream() (network.MuxedStream, error) {
	if s, ok := <-c.early; ok {
		return s, nil
	}
	return c.CapableConn.AcceptStream()
}

// Stat passes on whether a relay limits the connection.
func (c *conn) Stat() network.ConnStats {
	if inner, ok := c.CapableConn.(network.ConnStat); ok {
		return inner.Stat()
	}
	return network.ConnStats{}
}

func (c *conn) As(target any) bool {
	if own, ok := target.(**conn); ok {
		*own = c
		return true
	}
	return c.CapableConn.As(target)
}

// provedOn returns the keys that the peer proved, through any wrapping of the connection.
func provedOn(wrapped interface{ As(any) bool }) []Key {
	var c *conn
	if !wrapped.As(&c) {
		return nil
	}
	return *c.shared.Load()
}

// ask is the dialer's side of the exchange, which takes one round trip.
func (c *conn) ask(ctx context.Context, keys []Key) (err error) {
	if c.stream, err = c.OpenStream(ctx); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = c.stream.Reset() })()
	peers, lazy := ends{c.LocalPeer(), c.RemotePeer()}, multistream.NewMSSelect(c.stream, protocolID)
	var shared []Key
	if err = peers.write(lazy, keys, dialer); err == nil {
		shared, err = peers.read(lazy, keys, listener)
	}
	switch code := remoteCode(err); {
	case err == nil:
		c.shared.Store(&shared)
	case code == codeWrong:
		return ErrWrong
	case code == codeNeeded:
		return errSlow
	case code == uint32(network.StreamProtocolNegotiationFailed), errors.Is(err, multistream.ErrNotSupported[protocol.ID]{}):
		return ErrOpen
	}
	return err
}

// answer is the listener's side. It proves nothing to a peer that has not.
func (c *conn) answer(ctx context.Context, keys []Key) error {
	select {
	case c.stream = <-c.early:
	case <-ctx.Done():
	}
	if c.stream == nil {
		return io.ErrUnexpectedEOF
	}
	var shared []Key
	var err error
	peers := ends{c.RemotePeer(), c.LocalPeer()}
	c.reading = make(chan struct{})
	go func() {
		defer close(c.reading)
		if err = negotiate(c.stream); err == nil {
			shared, err = peers.read(c.stream, keys, dialer)
		}
	}()
	select {
	case <-c.reading:
	case <-ctx.Done():
		return ctx.Err()
	case second, ok := <-c.early:
		if !ok {
			return io.ErrUnexpectedEOF
		}
		c.tell(second, codeNeeded)
		return ErrNeeded
	}
	if err != nil {
		return err
	}
	c.shared.Store(&shared)
	return peers.write(c.stream, shared, listener)
}

// negotiate is multistream for one protocol. The library would answer any other
// with "not supported", which hides the reason.
func negotiate(s io.ReadWriter) error {
	for _, want := range []protocol.ID{multistream.ProtocolID, protocolID} {
		got, err := multistream.ReadNextToken[protocol.ID](s)
		if err != nil {
			return err
		}
		if got != want {
			return ErrNeeded
		}
		if _, err := s.Write([]byte(string(rune(len(want)+1)) + string(want) + "\n")); err != nil {
			return err
		}
	}
	return nil
}

// tell resets a stream with code. On QUIC the stream is left to fail with the
// connection, which has words for the reason and one window for all unread data.
func (c *conn) tell(s network.MuxedStream, code uint32) {
	if s != nil && !c.As(new(*quic.Conn)) {
		_ = s.ResetWithError(network.StreamErrorCode(code))
	}
}

// refuse tells the peer why for as long as ctx lasts, and closes the connection.
func (c *conn) refuse(ctx context.Context, as side, cause error) {
	code, text := verdict(as, cause)
	c.shared.Store(nil)
	c.tell(c.stream, code)
	for open := true; open; {
		select {
		case s, ok := <-c.early:
			c.tell(s, code)
			open = ok
		case <-ctx.Done():
			open = false
		}
	}
	if inner := (*quic.Conn)(nil); c.As(&inner) {
		_ = inner.CloseWithError(quic.ApplicationErrorCode(code), text)
	}
	_ = c.CloseWithError(network.ConnErrorCode(code))
	for range c.early { //nolint:revive // it is closed when acceptEarly has ended
	}
	if c.reading != nil {
		<-c.reading
	}
}
