package direct

import (
	"context"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/direct/internal/pb"
)

const (
	// newConnection is how long a peer's hello and card may take to arrive. A
	// stream that overtakes them waits, and looks again at each helloPoll.
	newConnection = 2 * time.Second
	helloPoll     = 5 * time.Millisecond
)

// Addr is one end of a stream, or a listener.
type Addr struct {
	Peer peer.ID
	// Key is the validator key that Peer spoke for when the stream began, or zero.
	Key peerstore.Key
	// Name is the listener's.
	Name string
}

// Network returns "foggara".
func (Addr) Network() string { return "foggara" }

// String returns PEER_ID:NAME, which net.SplitHostPort reads if the name has no colon.
func (a Addr) String() string { return a.Peer.String() + ":" + a.Name }

// addr names id by the key that it speaks for now.
func (s *Service) addr(id peer.ID, name string) Addr {
	a := Addr{Peer: id, Name: name}
	if e, ok := s.store.View().LookupPeer(id); ok && e.Claimed && e.State != peerstore.Invalid {
		a.Key = e.Key
	}
	return a
}

func (s *Service) isValidator(id peer.ID) bool { return !s.addr(id, "").Key.IsZero() }

// hello is an Open or a Request.
type hello interface {
	GetName() string
	GetValidator() bool
}

// admit decides on the peer at the other end of conn.
func (s *Service) admit(ctx context.Context, conn network.Conn, h hello, served *options) (Addr, pb.Status) {
	for {
		from, who := s.addr(conn.RemotePeer(), h.GetName()), outsider
		if !from.Key.IsZero() {
			who = validator
		} else if s.members.IsMember(from.Peer) {
			who = member
		}
		known := who == validator || who == member && !h.GetValidator()
		if known || time.Since(conn.Stat().Opened) > newConnection || !wait.Sleep(ctx, helloPoll) {
			return from, admit(who, served)
		}
	}
}

// peerOf returns the peer that speaks for key.
func (s *Service) peerOf(key peerstore.Key) (peer.ID, error) {
	switch e, ok := s.store.View().Lookup(key); {
	case !ok:
		return "", fmt.Errorf("%w: %s", ErrNotFound, key.Short())
	case !e.Claimed || e.State == peerstore.Invalid:
		return "", fmt.Errorf("%w: validator %s: %s", ErrUnreachable, key.Short(), e.Reason)
	default:
		return e.Peer, nil
	}
}

// connect returns a connection to id, and dials it if need be.
func (s *Service) connect(ctx context.Context, id peer.ID) (network.Conn, error) {
	if id == s.host.ID() {
		return nil, ErrSelf
	}
	e, validator := s.store.View().LookupPeer(id)
	if validator && s.cfg.Conn != nil {
		if conn := s.cfg.Conn(e.Key); conn != nil && conn.RemotePeer() == id && !conn.IsClosed() {
			return conn, nil
		}
	}
	if conn := dial.Direct(s.host, id); conn != nil {
		return conn, nil
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := s.dialer.Dial(ctx, peer.AddrInfo{ID: id, Addrs: e.Addrs})
	if err != nil {
		return nil, fmt.Errorf("%w: %s: %w", ErrUnreachable, id, err)
	}
	return conn, nil
}
