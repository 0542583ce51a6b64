package streams

import (
	"io"
	"net"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-yamux/v5"
)

// NewSession runs yamux inside s, for more streams than the 256 that libp2p fixes
// for a QUIC connection. The peer may open up to limit. Each has a fixed window,
// since yamux loses send credit when it grows one.
func NewSession(s network.Stream, window, limit uint32) (*yamux.Session, error) {
	cfg := yamux.DefaultConfig()
	cfg.LogOutput, cfg.EnableKeepAlive, cfg.ConnectionWriteTimeout = io.Discard, false, time.Minute
	cfg.InitialStreamWindowSize, cfg.MaxStreamWindowSize = window, window
	cfg.MaxIncomingStreams, cfg.AcceptBacklog = limit, int(limit)
	if s.Stat().Direction == network.DirOutbound {
		return yamux.Client(sessionConn{Stream: s}, cfg, nil)
	}
	return yamux.Server(sessionConn{Stream: s}, cfg, nil)
}

type sessionConn struct {
	network.Stream
	NoAddrs
}

// Close must end a Read and a Write in progress.
func (c sessionConn) Close() error { return c.Reset() }

// NoAddrs completes a net.Conn that runs on a stream.
type NoAddrs struct{}

func (NoAddrs) LocalAddr() net.Addr  { return NoAddrs{} }
func (NoAddrs) RemoteAddr() net.Addr { return NoAddrs{} }
func (NoAddrs) Network() string      { return "stream" }
func (NoAddrs) String() string       { return "stream" }
