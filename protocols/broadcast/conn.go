package broadcast

import (
	"github.com/libp2p/go-libp2p/core/network"

	"github.com/foggara/foggara/peerstore"
)

// Conn returns the connection of the live peering with target, or nil. Another
// protocol between validators should open its streams there: heartbeats watch
// it, and a second connection to the same peer is soon closed.
func (s *Service) Conn(target peerstore.Key) network.Conn {
	if r := s.current().remotes[target]; r != nil {
		if p := r.live.Load(); p != nil {
			return p.conn
		}
	}
	return nil
}
