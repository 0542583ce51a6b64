package control

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"connectrpc.com/connect"
	"github.com/libp2p/go-libp2p/core/peer"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/internal/tasks"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/direct"
)

type directService struct {
	Backend
	tasks    *tasks.Group
	incoming waiting[*direct.Conn]
}

// waiting holds values under numbers, until a client comes for them. The zero value is empty.
type waiting[T any] struct {
	last atomic.Uint64
	byID sync.Map
}

func (w *waiting[T]) add(v T) uint64 {
	id := w.last.Add(1)
	w.byID.Store(id, v)
	return id
}

// take succeeds once for each id.
func (w *waiting[T]) take(id uint64) (T, bool) {
	found, ok := w.byID.LoadAndDelete(id)
	v, _ := found.(T)
	return v, ok
}

// target returns a peer ID, or else a validator's key.
func (s *directService) target(to string) (peer.ID, peerstore.Key, error) {
	const longestID = 256 // decoding base58 takes quadratic time
	if id, err := peer.Decode(to[:min(len(to), longestID)]); err == nil {
		return id, peerstore.Key{}, nil
	}
	key, err := peerstore.Resolve(s.Identity.Validators(), to)
	return "", key, err
}

func directOptions(o *foggarav1.DirectOptions) ([]direct.Option, error) {
	opts := []direct.Option{direct.WithWeight(int(max(o.GetWeight(), 1)))}
	if o.GetMembers() {
		opts = append(opts, direct.ForMembers())
	}
	if o == nil || o.Lane == nil {
		return opts, nil
	}
	lane, err := parseLane(*o.Lane)
	return append(opts, direct.WithLane(lane)), err
}

func directPeer(id peer.ID, key peerstore.Key) *foggarav1.DirectPeer {
	return &foggarav1.DirectPeer{PeerId: id.String(), Key: key.String()}
}

func (s *directService) Request(ctx context.Context, req *connect.Request[foggarav1.RequestRequest]) (*connect.Response[foggarav1.RequestResponse], error) {
	id, key, err := s.target(req.Msg.To)
	if err != nil {
		return nil, err
	}
	opts, err := directOptions(req.Msg.Options)
	if err != nil {
		return nil, err
	}
	res := new(foggarav1.RequestResponse)
	if id != "" {
		res.Payload, err = s.Direct.RequestPeer(ctx, id, req.Msg.Name, req.Msg.Payload, opts...)
	} else {
		res.Payload, err = s.Direct.Request(ctx, key, req.Msg.Name, req.Msg.Payload, opts...)
	}
	if err != nil {
		return nil, err
	}
	return connect.NewResponse(res), nil
}

func (s *directService) Handle(ctx context.Context, stream *connect.BidiStream[foggarav1.HandleRequest, foggarav1.HandleResponse]) error {
	first, err := stream.Receive()
	if err != nil {
		return unlessEOF(err)
	}
	opts, err := directOptions(first.Options)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	h := &remoteHandler{call: ctx, out: make(chan *foggarav1.HandleResponse)}
	if err := s.Direct.Handle(first.Name, h.handle, opts...); err != nil {
		return err
	}
	defer s.Direct.RemoveHandler(first.Name)
	s.tasks.Go(func(context.Context) { stop(h.readReplies(stream.Receive)) })
	for next := new(foggarav1.HandleResponse); stream.Send(next) == nil; {
		select {
		case next = <-h.out:
		case <-ctx.Done():
			return unlessEOF(context.Cause(ctx))
		}
	}
	return nil
}

func unlessEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// remoteHandler passes requests to the client of one Handle call.
type remoteHandler struct {
	call    context.Context
	out     chan *foggarav1.HandleResponse
	replies waiting[chan *foggarav1.HandleRequest]
}

var errHandlerGone = errors.New("its application has gone")

func (h *remoteHandler) handle(ctx context.Context, r direct.Request) ([]byte, error) {
	replied := make(chan *foggarav1.HandleRequest, 1)
	id := h.replies.add(replied)
	defer h.replies.take(id)
	select {
	case h.out <- &foggarav1.HandleResponse{Id: id, From: directPeer(r.Peer, r.From), Payload: r.Payload}:
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-h.call.Done():
		return nil, errHandlerGone
	}
	select {
	case reply := <-replied:
		return replyOf(reply)
	case <-ctx.Done():
		select {
		case h.out <- &foggarav1.HandleResponse{Id: id, Cancelled: true}:
		case <-h.call.Done():
		}
	case <-h.call.Done():
		if len(replied) > 0 { // the client answered, and then left
			return replyOf(<-replied)
		}
	}
	return nil, errHandlerGone
}

func replyOf(reply *foggarav1.HandleRequest) ([]byte, error) {
	if reply.Error != "" {
		return nil, errors.New(reply.Error)
	}
	return reply.Payload, nil
}

func (h *remoteHandler) readReplies(receive func() (*foggarav1.HandleRequest, error)) error {
	for {
		reply, err := receive()
		if err != nil {
			return err
		}
		if replied, ok := h.replies.take(reply.Id); ok {
			replied <- reply
		}
	}
}

func (s *directService) WatchMembers(ctx context.Context, _ *connect.Request[foggarav1.WatchMembersRequest], stream *connect.ServerStream[foggarav1.MemberEvent]) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for event := range s.Membership.Watch(ctx) {
		if err := stream.Send(&foggarav1.MemberEvent{PeerId: event.Peer.String(), Up: event.Up}); err != nil {
			return err
		}
	}
	return ctx.Err()
}
