package limits

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"sync"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-yamux/v5"
)

// MaxUnread bounds what an untrusted peer may leave unread on one TCP connection.
// QUIC has a window per connection. yamux has one per stream, and the large fixed
// window that flow streams need is reserved nowhere.
const MaxUnread = 16 << 20

// A yamux frame starts with a version, a type, flags, a stream ID and a length.
const (
	yamuxHeader = 12
	yamuxData   = 0
)

// BoundUnread wraps yamux. Past MaxUnread the connection is not read until its
// streams are, as on QUIC. A peer that is trusted when it connects is not metered.
func (m *Manager) BoundUnread(mux network.Multiplexer) network.Multiplexer {
	return meteredMuxer{mux, m}
}

type meteredMuxer struct {
	network.Multiplexer
	limits *Manager
}

func (m meteredMuxer) NewConn(c net.Conn, server bool, scope network.PeerScope) (network.MuxedConn, error) {
	if scope == nil || m.limits.Trusted(scope.Peer()) {
		return m.Multiplexer.NewConn(c, server, scope)
	}
	id := scope.Peer()
	meter := &meter{Conn: c, streams: map[uint32]*meteredStream{}, exempt: func() bool { return m.limits.Trusted(id) }}
	meter.room.L = &meter.mu
	conn, err := m.Multiplexer.NewConn(meter, server, scope)
	if err != nil {
		return nil, err
	}
	metered := meteredConn{MuxedConn: conn, meter: meter}
	if !conn.As(&metered.session) {
		return nil, errors.Join(errors.New("the multiplexer is not yamux, so unread data cannot be bounded"), conn.Close())
	}
	return metered, nil
}

// meter follows the frames that yamux reads, and sums what no stream has taken.
type meter struct {
	net.Conn
	exempt func() bool

	// Only yamux's reading goroutine uses these.
	header [yamuxHeader]byte
	filled int  // of header
	full   bool // unread was past the bound when last seen
	stream uint32
	body   int // bytes until the next header

	mu      sync.Mutex
	streams map[uint32]*meteredStream
	latest  *meteredStream // the last one found there
	unread  int
	closed  bool
	room    sync.Cond
}

func (m *meter) Read(p []byte) (int, error) {
	if m.full {
		m.awaitRoom()
	}
	n, err := m.Conn.Read(p)
	for rest := p[:n]; len(rest) > 0; {
		if m.body > 0 {
			size := min(m.body, len(rest))
			m.body, rest = m.body-size, rest[size:]
			m.arrived(size)
			continue
		}
		size := copy(m.header[m.filled:], rest)
		if m.filled, rest = m.filled+size, rest[size:]; m.filled == yamuxHeader {
			if m.header[1] == yamuxData {
				m.stream, m.body = binary.BigEndian.Uint32(m.header[4:]), int(binary.BigEndian.Uint32(m.header[8:]))
			}
			m.filled = 0
		}
	}
	return n, err
}

func (m *meter) awaitRoom() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for m.unread > MaxUnread && !m.closed && !m.exempt() {
		m.room.Wait()
	}
}

func (m *meter) Close() error {
	m.mu.Lock()
	m.closed = true
	m.room.Signal()
	m.mu.Unlock()
	return m.Conn.Close()
}

// arrived leaves out a stream that has ended, whose data yamux discards.
func (m *meter) arrived(size int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.latest == nil || m.latest.id != m.stream {
		m.latest = m.streams[m.stream]
	}
	if s := m.latest; s != nil {
		s.unread, m.unread = s.unread+size, m.unread+size
	}
	m.full = m.unread > MaxUnread
}

// taken needs the lock. What came before s was tracked was never counted.
func (m *meter) taken(s *meteredStream, size int) {
	size = min(size, s.unread)
	s.unread, m.unread = s.unread-size, m.unread-size
	m.room.Signal()
}

// meteredConn takes its streams from the session, since libp2p's hide their IDs.
type meteredConn struct {
	network.MuxedConn
	session *yamux.Session
	meter   *meter
}

func (c meteredConn) OpenStream(ctx context.Context) (network.MuxedStream, error) {
	return c.meter.track(c.session.OpenStream(ctx))
}

func (c meteredConn) AcceptStream() (network.MuxedStream, error) {
	return c.meter.track(c.session.AcceptStream())
}

func (m *meter) track(inner *yamux.Stream, err error) (network.MuxedStream, error) {
	if err != nil {
		return nil, libp2pError(err)
	}
	s := &meteredStream{Stream: inner, meter: m, id: inner.StreamID()}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.streams[s.id] = s
	return s, nil
}

type meteredStream struct {
	*yamux.Stream
	meter  *meter
	id     uint32
	unread int
}

func (s *meteredStream) Read(p []byte) (int, error) {
	n, err := s.Stream.Read(p)
	s.meter.mu.Lock()
	defer s.meter.mu.Unlock()
	s.meter.taken(s, n)
	return n, libp2pError(err)
}

func (s *meteredStream) Write(p []byte) (int, error) {
	n, err := s.Stream.Write(p)
	return n, libp2pError(err)
}

func (s *meteredStream) ended(err error) error {
	s.meter.mu.Lock()
	defer s.meter.mu.Unlock()
	s.meter.taken(s, s.unread)
	delete(s.meter.streams, s.id)
	s.meter.latest = nil
	return err
}

func (s *meteredStream) Close() error { return s.ended(s.Stream.Close()) }
func (s *meteredStream) Reset() error { return s.ended(s.Stream.Reset()) }

func (s *meteredStream) ResetWithError(code network.StreamErrorCode) error {
	return s.ended(s.Stream.ResetWithError(uint32(code)))
}

// libp2pError gives a reset the type that callers match on every transport.
func libp2pError(err error) error {
	if err == nil {
		return nil
	}
	if reset, ok := errors.AsType[*yamux.StreamError](err); ok {
		return &network.StreamError{ErrorCode: network.StreamErrorCode(reset.ErrorCode), Remote: reset.Remote, TransportError: err}
	}
	if closed, ok := errors.AsType[*yamux.GoAwayError](err); ok {
		return &network.ConnError{ErrorCode: network.ConnErrorCode(closed.ErrorCode), Remote: closed.Remote, TransportError: err}
	}
	if errors.Is(err, yamux.ErrStreamReset) {
		return fmt.Errorf("%w: %w", network.ErrReset, err)
	}
	return err
}
