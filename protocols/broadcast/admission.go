package broadcast

import (
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	// handshakeTimeout bounds each hello, of a peering or of a lane.
	handshakeTimeout = 5 * time.Second
	// maxPeerHandshakes covers two crossed hellos and their lanes.
	maxPeerHandshakes = 8
	// maxStrangerHandshakes is shared by all peers that no binding or pin names.
	maxStrangerHandshakes = 256
)

// admission bounds the streams that have not yet said who they are. Strangers
// share a pool of their own, so that they cannot keep a validator out.
type admission struct {
	byPeer    map[peer.ID]int
	strangers int
	// verifying is held while a stranger's card is checked: they get one core at most.
	verifying chan struct{}
}

func newAdmission() admission {
	return admission{byPeer: map[peer.ID]int{}, verifying: make(chan struct{}, 1)}
}

// handler runs shake for each admitted stream, under a deadline. The stream is
// reset unless shake reports that it has found an owner.
func (s *Service) handler(shake func(context.Context, network.Stream) bool) network.StreamHandler {
	return func(stream network.Stream) {
		release := s.admit(stream.Conn())
		if release == nil {
			_ = stream.ResetWithError(network.StreamResourceLimitExceeded)
			return
		}
		defer release()
		ctx, cancel := context.WithTimeout(s.ctx, handshakeTimeout)
		defer cancel()
		disarm := resetWhenDone(ctx, stream)
		if kept := shake(ctx, stream); disarm() && !kept {
			_ = stream.Reset()
		}
	}
}

func resetWhenDone(ctx context.Context, stream network.Stream) (disarm func() bool) {
	return context.AfterFunc(ctx, func() { _ = stream.Reset() })
}

func (s *Service) admit(conn network.Conn) (release func()) {
	id, a := conn.RemotePeer(), &s.admission
	s.mu.Lock()
	defer s.mu.Unlock()
	stranger := 0
	if s.byPeer[id] == nil {
		stranger = 1
	}
	if s.ctx.Err() != nil || conn.Stat().Limited || a.byPeer[id] >= maxPeerHandshakes || a.strangers+stranger > maxStrangerHandshakes {
		return nil
	}
	a.byPeer[id]++
	a.strangers += stranger
	s.workers.Add(1)
	return func() {
		defer s.workers.Done()
		s.mu.Lock()
		defer s.mu.Unlock()
		a.strangers -= stranger
		if a.byPeer[id]--; a.byPeer[id] == 0 {
			delete(a.byPeer, id)
		}
	}
}
