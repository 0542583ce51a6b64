package direct

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/direct/internal/pb"
)

// maxErrorSize bounds the text of a handler's error.
const maxErrorSize = 1 << 10

// Request is what a Handler is asked.
type Request struct {
	// From is the validator key that Peer speaks for. It is zero only if
	// ForMembers let in a peer that speaks for none.
	From peerstore.Key
	Peer peer.ID
	// Payload is the handler's to keep.
	Payload []byte
}

// Handler answers requests, many at a time. It must return soon after ctx ends,
// which it does when the sender gives up or goes away, and at Close. The reply
// must not change afterwards. The text of an error goes to the sender.
type Handler func(ctx context.Context, r Request) ([]byte, error)

type handler struct {
	options
	handle Handler
}

// Handle makes h answer the requests to name, until RemoveHandler. Handlers and
// listeners have separate names.
func (s *Service) Handle(name string, h Handler, opts ...Option) error {
	o, err := newOptions(name, opts)
	switch {
	case err != nil:
		return err
	case h == nil:
		return fmt.Errorf("%w: the handler is nil", ErrInvalid)
	case s.tasks.Cancelled():
		return ErrClosed
	}
	return s.handlers.add(name, &handler{o, h})
}

// RemoveHandler frees a name. Requests that have begun run on.
func (s *Service) RemoveHandler(name string) { s.handlers.remove(name, s.handlers.get(name)) }

// answerRequests goes on reading while a handler runs, to learn of a reset. It
// keeps the stream's place until that handler has returned.
func (s *Service) answerRequests(ctx context.Context, stream *streams.Stream) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// One goroutine answers them all, since a new one would grow its stack each time.
	requests, answered := make(chan *pb.Request), make(chan struct{})
	go func() {
		defer close(answered)
		for request := range requests {
			if s.answer(ctx, stream, request) != nil {
				_ = stream.Reset()
			}
		}
	}()
	err := readRequests(stream, requests)
	close(requests)
	cancel()
	<-answered
	return err
}

// readRequests returns when the stream ends in any way. It never stops reading
// for long, or a handler could outlive its peer.
func readRequests(stream network.Stream, requests chan<- *pb.Request) error {
	in := bufio.NewReader(stream)
	for first := true; ; first = false {
		request := new(pb.Request)
		if err := frame.Read(in, request, maxMessageSize); err != nil {
			return err
		}
		if first {
			_ = stream.SetDeadline(time.Time{})
		}
		select {
		case requests <- request:
			continue
		default:
		}
		select {
		case requests <- request:
		case <-time.After(stepTimeout):
			return errors.New("a request came before the reply to the last one")
		}
	}
}

func (s *Service) answer(ctx context.Context, stream network.Stream, request *pb.Request) error {
	write := func(reply *pb.Reply) error {
		_ = stream.SetWriteDeadline(time.Now().Add(stepTimeout))
		return frame.Write(stream, reply)
	}
	size := request.Body.GetSize()
	if size > MaxRequestSize {
		return ErrTooLarge
	}
	var served *options
	h := s.handlers.get(request.Name)
	if h != nil {
		served = &h.options
	}
	from, status := s.admit(ctx, stream.Conn(), request, served)
	if status != pb.Status_STATUS_OK {
		return write(s.counts.refuse(status))
	}
	release := s.load.enter(s.cfg.Budget, from.Key.IsZero(), int(size))
	if release == nil {
		return write(s.counts.refuse(pb.Status_STATUS_BUSY))
	}
	defer release()
	payload, err := s.readBody(ctx, stream.Conn(), request.Body)
	if err != nil {
		return err
	}
	s.counts.handled.Add(1)
	if payload, err = h.run(ctx, request.Name, Request{from.Key, from.Peer, payload}); ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		message := err.Error()
		return write(&pb.Reply{Status: pb.Status_STATUS_FAILED, Body: &pb.Body{Inline: []byte(message[:min(len(message), maxErrorSize)])}})
	}
	body, send := s.offerBody(from.Peer, payload, h.options)
	if err = write(&pb.Reply{Body: body}); err != nil {
		_ = stream.Reset() // which ends ctx, and so send
	}
	if send != nil {
		send(ctx)
	}
	return err
}

// run turns a panic into an error, as net/http does, since a peer chooses the input.
func (h *handler) run(ctx context.Context, name string, r Request) (reply []byte, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			log.Errorw("a handler panicked", "name", name, "peer", r.Peer, "cause", cause, "stack", string(debug.Stack()))
			err = errors.New("it panicked")
		}
	}()
	if reply, err = h.handle(ctx, r); err == nil && len(reply) > MaxReplySize {
		err = fmt.Errorf("its reply has %d bytes, and the most is %d", len(reply), MaxReplySize)
	}
	return reply, err
}
