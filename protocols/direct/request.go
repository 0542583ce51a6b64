package direct

import (
	"bufio"
	"context"
	"fmt"
	"sync"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/direct/internal/pb"
)

// Request gives payload to the handler called name at the validator with this
// key, and returns its reply. The handler's own error is a *HandlerError. Only
// ctx limits the wait, and its end cancels the handler. Of many requests to one
// peer, some wait for their turn.
func (s *Service) Request(ctx context.Context, key peerstore.Key, name string, payload []byte, opts ...Option) ([]byte, error) {
	id, err := s.peerOf(key)
	if err != nil {
		return nil, err
	}
	return s.RequestPeer(ctx, id, name, payload, opts...)
}

// RequestPeer is Request for any member.
func (s *Service) RequestPeer(ctx context.Context, id peer.ID, name string, payload []byte, opts ...Option) ([]byte, error) {
	o, err := newOptions(name, opts)
	if err != nil {
		return nil, err
	}
	if len(payload) > MaxRequestSize {
		return nil, fmt.Errorf("%w: it has %d bytes, and the most is %d: use a stream", ErrTooLarge, len(payload), MaxRequestSize)
	}
	return call(ctx, s, func(ctx context.Context) ([]byte, error) {
		request, limits := &pb.Request{Name: name, Validator: s.isValidator(s.host.ID())}, memberLimits
		if request.Validator {
			limits = validatorLimits
		}
		turn, err := s.callers.enter(ctx, id, limits.requests/2)
		if err != nil {
			return nil, err
		}
		defer turn.leave()
		conn, err := s.connect(ctx, id)
		if err != nil {
			return nil, err
		}
		return s.request(ctx, turn, conn, request, payload, o)
	})
}

// request runs on an idle stream of conn, or else on a new one.
func (s *Service) request(ctx context.Context, turn *caller, conn network.Conn, request *pb.Request, payload []byte, o options) ([]byte, error) {
	var send func(context.Context)
	if request.Body, send = s.offerBody(conn.RemotePeer(), payload, o); send != nil {
		// Beside the wait for the reply, since a refusal comes without a pull.
		var sending sync.WaitGroup
		ctx, cancel := context.WithCancel(ctx)
		sending.Go(func() { send(ctx) })
		defer sending.Wait()
		defer cancel()
	}
	s.counts.sent.Add(1)
	var err error
	stream := turn.take(conn)
	fresh := stream == nil
	if fresh {
		opened, err := streams.Open(ctx, conn, requestProtocol, stepTimeout, request)
		if err != nil {
			return nil, cut(err)
		}
		raw := opened.Detach()
		stream = &requestStream{Stream: raw, in: bufio.NewReader(raw)}
	}
	// A stream carries one request at a time, so resetting it cancels just that.
	disarm := streams.Bind(ctx, stream)
	if !fresh {
		err = frame.Write(stream, request)
	}
	var reply []byte
	if err == nil {
		reply, err = s.readReply(ctx, stream, request.Name)
	} else {
		err = cut(err)
	}
	if disarm() && stream.reusable {
		turn.keep(stream)
	} else {
		_ = stream.Reset()
	}
	return reply, err
}

func (s *Service) readReply(ctx context.Context, stream *requestStream, name string) ([]byte, error) {
	var reply pb.Reply
	if err := frame.Read(stream.in, &reply, maxMessageSize); err != nil {
		return nil, cut(err)
	}
	stream.reusable = true
	switch message := reply.Body.GetInline(); {
	case reply.Status == pb.Status_STATUS_FAILED:
		return nil, &HandlerError{text.Clean(string(message[:min(len(message), maxErrorSize)]))}
	case reply.Status != pb.Status_STATUS_OK:
		return nil, refusal(reply.Status, name)
	case reply.Body.GetSize() > MaxReplySize:
		stream.reusable = false
		return nil, fmt.Errorf("%w: the peer offers a reply of %d bytes, and the most is %d", ErrReset, reply.Body.Size, MaxReplySize)
	}
	payload, err := s.readBody(ctx, stream.Conn(), reply.Body)
	stream.reusable = err == nil
	return payload, err
}
