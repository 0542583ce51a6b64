package limits

import (
	"context"
	"encoding/binary"
	"net"
	"reflect"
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
	return meteredConn{conn, meter}, nil
}

// meter follows the frames that yamux reads, and sums what no stream has taken.
type meter struct {
	net.Conn
	exempt func() bool

	// Only yamux's reading goroutine uses these.
	header []byte
	stream uint32
	body   int // bytes until the next header

	mu      sync.Mutex
	streams map[uint32]*meteredStream
	unread  int
	closed  bool
	room    sync.Cond
}

func (m *meter) Read(p []byte) (int, error) {
	m.awaitRoom()
	n, err := m.Conn.Read(p)
	for rest := p[:n]; len(rest) > 0; {
		if m.body > 0 {
			size := min(m.body, len(rest))
			m.body, rest = m.body-size, rest[size:]
			m.arrived(size)
			continue
		}
		size := min(yamuxHeader-len(m.header), len(rest))
		if m.header, rest = append(m.header, rest[:size]...), rest[size:]; len(m.header) == yamuxHeader {
			if m.header[1] == yamuxData {
				m.stream, m.body = binary.BigEndian.Uint32(m.header[4:]), int(binary.BigEndian.Uint32(m.header[8:]))
			}
			m.header = m.header[:0]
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
	if s := m.streams[m.stream]; s != nil {
		s.unread, m.unread = s.unread+size, m.unread+size
	}
}

// taken needs the lock. What came before s was tracked was never counted.
func (m *meter) taken(s *meteredStream, size int) {
	size = min(size, s.unread)
	s.unread, m.unread = s.unread-size, m.unread-size
	m.room.Signal()
}

type meteredConn struct {
	network.MuxedConn
	meter *meter
}

func (c meteredConn) OpenStream(ctx context.Context) (network.MuxedStream, error) {
	return c.track(c.MuxedConn.OpenStream(ctx))
}

func (c meteredConn) AcceptStream() (network.MuxedStream, error) {
	return c.track(c.MuxedConn.AcceptStream())
}

func (c meteredConn) track(inner network.MuxedStream, err error) (network.MuxedStream, error) {
	// libp2p's stream is a yamux.Stream under another name, which hides its ID.
	plain := reflect.TypeFor[*yamux.Stream]()
	if err != nil || !reflect.TypeOf(inner).ConvertibleTo(plain) {
		return inner, err
	}
	s := &meteredStream{MuxedStream: inner, meter: c.meter, id: reflect.ValueOf(inner).Convert(plain).Interface().(*yamux.Stream).StreamID()}
	c.meter.mu.Lock()
	defer c.meter.mu.Unlock()
	c.meter.streams[s.id] = s
	return s, nil
}

type meteredStream struct {
	network.MuxedStream
	meter  *meter
	id     uint32
	unread int
}

func (s *meteredStream) Read(p []byte) (int, error) {
	n, err := s.MuxedStream.Read(p)
	s.meter.mu.Lock()
	defer s.meter.mu.Unlock()
	s.meter.taken(s, n)
	return n, err
}

func (s *meteredStream) ended(err error) error {
	s.meter.mu.Lock()
	defer s.meter.mu.Unlock()
	s.meter.taken(s, s.unread)
	delete(s.meter.streams, s.id)
	return err
}

func (s *meteredStream) Close() error { return s.ended(s.MuxedStream.Close()) }
func (s *meteredStream) Reset() error { return s.ended(s.MuxedStream.Reset()) }

func (s *meteredStream) ResetWithError(code network.StreamErrorCode) error {
	return s.ended(s.MuxedStream.ResetWithError(code))
}
