package direct

import (
	"context"
	"net"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/protocols/direct/internal/pb"
)

// listener has no backlog of its own: a stream waits for Accept in its place at
// the gate, so those of members are never in the way of a validator's.
type listener struct {
	options
	service *Service
	name    string
	conns   chan *Conn
	ctx     context.Context
	cancel  context.CancelFunc
}

// Listen returns a listener for the streams that peers dial to name. Its Accept
// returns a *Conn. Closing it frees the name, and leaves accepted streams open.
func (s *Service) Listen(name string, opts ...Option) (net.Listener, error) {
	o, err := newOptions(name, opts)
	if err != nil {
		return nil, err
	}
	if s.tasks.Cancelled() {
		return nil, ErrClosed
	}
	l := &listener{options: o, service: s, name: name, conns: make(chan *Conn)}
	l.ctx, l.cancel = context.WithCancel(s.tasks.Context())
	if err := s.listeners.add(name, l); err != nil {
		l.cancel()
		return nil, err
	}
	return l, nil
}

func (l *listener) Accept() (net.Conn, error) {
	if l.ctx.Err() == nil {
		select {
		case c := <-l.conns:
			return c, nil
		case <-l.ctx.Done():
		}
	}
	return nil, net.ErrClosed
}

func (l *listener) Close() error {
	l.service.listeners.remove(l.name, l)
	l.cancel()
	return nil
}

func (l *listener) Addr() net.Addr { return l.service.addr(l.service.host.ID(), l.name) }

// answerOpen holds the stream's place for as long as the Conn lives.
func (s *Service) answerOpen(ctx context.Context, stream *streams.Stream, open *pb.Open) error {
	var served *options
	l := s.listeners.get(open.Name)
	if l != nil {
		served = &l.options
	}
	from, status := s.admit(ctx, stream.Conn(), open, served)
	if status != pb.Status_STATUS_OK {
		return frame.Write(stream, s.counts.refuse(status))
	}
	pulled, err := pull(ctx, stream.Conn(), open.Token)
	if err != nil {
		return err
	}
	in, err := s.newReader(pulled)
	if err != nil {
		return err
	}
	if err := frame.Write(stream, &pb.Reply{}); err != nil {
		in.close()
		return err
	}
	// If Start fails, the dialer may have written and closed already, and its data counts.
	out := s.newWriter(l.options, recyclePiece)
	stream.Allow(stepTimeout)
	_ = out.Start(stream.Stream)
	stream.Detach()

	c := s.newConn(from, !l.members, in, out)
	select {
	case l.conns <- c:
	case <-c.ctx.Done():
	case <-l.ctx.Done():
		c.Reset()
	}
	s.run(ctx, c)
	return nil
}
