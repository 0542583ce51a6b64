package cascade

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/redial"
)

func (s *Service) dial(ctx context.Context, id peer.ID) (network.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Timeout)
	defer cancel()
	if s.host.Network().Connectedness(id) != network.Connected {
		info := peer.AddrInfo{ID: id}
		if s.cfg.Routing != nil && len(s.host.Peerstore().Addrs(id)) == 0 {
			if found, err := s.cfg.Routing.FindPeer(ctx, id); err == nil {
				info.Addrs = found.Addrs
			}
		}
		if err := redial.Connect(ctx, s.host, info); err != nil {
			return nil, redial.Explain(err)
		}
	}
	return s.host.NewStream(network.WithNoDial(ctx, "cascade"), id, logProtocol)
}

// dropIfStale closes a connection that timed out while the peer has another.
// After a peer restarts, new streams would keep choosing the dead one.
func (s *Service) dropIfStale(conn network.Conn, err error) {
	var timeout net.Error
	if errors.As(err, &timeout) && timeout.Timeout() && len(s.host.Network().ConnsToPeer(conn.RemotePeer())) > 1 {
		_ = conn.Close()
	}
}

// protect keeps a stream's peer from being trimmed until release is called.
func (s *Service) protect(stream network.Stream) (release func()) {
	id, tag := stream.Conn().RemotePeer(), fmt.Sprint("foggara/log/", stream.ID())
	s.host.ConnManager().Protect(id, tag)
	return func() { s.host.ConnManager().Unprotect(id, tag) }
}
