package direct

import (
	"context"
	"net"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/direct/internal/pb"
	"github.com/foggara/foggara/protocols/flow"
)

// Dial opens a stream to the listener called name at the validator with this
// key. The result is a *Conn. ctx bounds the opening only.
func (s *Service) Dial(ctx context.Context, key peerstore.Key, name string, opts ...Option) (net.Conn, error) {
	id, err := s.peerOf(key)
	if err != nil {
		return nil, err
	}
	return s.dial(ctx, Addr{id, key, name}, true, opts)
}

// DialPeer is Dial for any member.
func (s *Service) DialPeer(ctx context.Context, id peer.ID, name string, opts ...Option) (net.Conn, error) {
	return s.dial(ctx, s.addr(id, name), false, opts)
}

func (s *Service) dial(ctx context.Context, to Addr, byKey bool, opts []Option) (net.Conn, error) {
	o, err := newOptions(to.Name, opts)
	if err != nil {
		return nil, err
	}
	return call(ctx, s, func(ctx context.Context) (net.Conn, error) {
		out := s.newWriter(o, recyclePiece)
		in, err := s.openStream(ctx, to, out)
		if err != nil {
			_ = out.Close()
			return nil, err
		}
		c, release := s.newConn(to, byKey, in, out), s.dialer.Keep(to.Peer)
		run := func(ctx context.Context) {
			defer release()
			s.run(ctx, c)
		}
		if !s.tasks.Go(run) {
			run(s.tasks.Context())
			return nil, ErrClosed
		}
		return c, nil
	})
}

// openStream starts out, and returns the other direction.
func (s *Service) openStream(ctx context.Context, to Addr, out *flow.Writer) (*reader, error) {
	conn, err := s.connect(ctx, to.Peer)
	if err != nil {
		return nil, err
	}
	offer := s.offers.add(to.Peer)
	defer offer.withdraw()
	stream, err := streams.Open(ctx, conn, streamProtocol, stepTimeout, &pb.Open{Name: to.Name, Token: offer.token, Validator: s.isValidator(s.host.ID())})
	if err != nil {
		return nil, cut(err)
	}
	var reply pb.Reply
	if err := frame.Read(stream, &reply, maxHelloSize); err != nil {
		return nil, stream.End(cut(err))
	}
	if reply.Status != pb.Status_STATUS_OK {
		return nil, stream.End(refusal(reply.Status, to.Name))
	}
	if err := offer.start(ctx, out); err != nil {
		return nil, stream.End(cut(err))
	}
	in, err := s.newReader(stream.Detach())
	if err != nil {
		return nil, cut(err)
	}
	return in, nil
}
