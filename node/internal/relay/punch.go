package relay

import (
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/wait"
)

const (
	// The tries of a circuit fall at firstPunch and then twice as far apart, up to
	// maxPunchPause. They have no jitter: both ends must try within the half minute
	// for which a NAT remembers a packet.
	firstPunch    = 5 * time.Second
	maxPunchPause = 5 * time.Minute
	// flushTimeout is how long messages have to arrive before their circuit is closed.
	flushTimeout = time.Second
)

// punch replaces a circuit to a validator once one of its own addresses answers.
// The other end does the same, and the packets of each open its NAT to the other.
func (s *Service) punch(ctx context.Context, circuit network.Conn) {
	id := circuit.RemotePeer()
	at := time.Now()
	for pause := firstPunch; ; pause = min(2*pause, maxPunchPause) {
		// It looks in between too, so that a closed circuit leaves no goroutine for long.
		for at = at.Add(pause); time.Now().Before(at); {
			if !wait.Sleep(ctx, min(time.Until(at), firstPunch)) || circuit.IsClosed() {
				return
			}
		}
		entry, _ := s.cfg.Store.View().LookupPeer(id)
		if open := s.dialer.FirstOpen(ctx, id, entry.Addrs); open != nil {
			s.replace(ctx, circuit, open)
			return
		}
	}
}

// replace closes the circuit first, since libp2p dials no peer that is connected.
func (s *Service) replace(ctx context.Context, circuit network.Conn, open multiaddr.Multiaddr) {
	log.Infow("replacing a circuit", "peer", circuit.RemotePeer(), "addr", open)
	s.punched.Add(1)
	flushing, cancel := context.WithTimeout(ctx, flushTimeout)
	s.cfg.Flush(flushing, circuit.RemotePeer())
	cancel()
	_ = circuit.Close()
	ctx, cancel = context.WithTimeout(ctx, openTimeout)
	defer cancel()
	_, _ = s.dialer.Dial(ctx, peer.AddrInfo{ID: circuit.RemotePeer(), Addrs: []multiaddr.Multiaddr{open}})
}
