package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"connectrpc.com/connect"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/protocols/direct"
)

const (
	// acceptTimeout is how long an announced stream waits for its Stream call.
	acceptTimeout = 10 * time.Second
	readSize      = 32 << 10
)

type byteStream = connect.BidiStream[foggarav1.StreamRequest, foggarav1.StreamResponse]

func (s *directService) Listen(ctx context.Context, req *connect.Request[foggarav1.ListenRequest], stream *connect.ServerStream[foggarav1.ListenResponse]) error {
	opts, err := directOptions(req.Msg.Options)
	if err != nil {
		return err
	}
	l, err := s.Direct.Listen(req.Msg.Name, opts...)
	if err != nil {
		return err
	}
	defer l.Close()
	defer context.AfterFunc(ctx, func() { _ = l.Close() })()
	for next := new(foggarav1.ListenResponse); stream.Send(next) == nil; {
		accepted, err := l.Accept()
		if err != nil {
			break
		}
		conn := accepted.(*direct.Conn)
		id := s.incoming.add(conn)
		time.AfterFunc(acceptTimeout, func() {
			if conn, ok := s.incoming.take(id); ok {
				conn.Reset()
			}
		})
		next = &foggarav1.ListenResponse{Id: id, From: directPeer(conn.Peer(), conn.Key())}
	}
	return ctx.Err()
}

func (s *directService) Stream(ctx context.Context, stream *byteStream) error {
	first, err := stream.Receive()
	if err != nil {
		return unlessEOF(err)
	}
	conn, err := s.open(ctx, first)
	if err != nil {
		return err
	}
	// Whatever does not end with the Close below must not look whole to the peer.
	defer conn.Reset()
	defer context.AfterFunc(ctx, conn.Reset)()
	if err := stream.Send(&foggarav1.StreamResponse{Peer: directPeer(conn.Peer(), conn.Key())}); err != nil {
		return err
	}
	written := make(chan error, 1)
	if !s.tasks.Go(func(context.Context) { written <- writeStream(conn, stream, first) }) {
		return errStopping()
	}
	if err := readStream(conn, stream); err != nil {
		return err
	}
	if err := <-written; err != nil {
		return err
	}
	return conn.Close()
}

func (s *directService) open(ctx context.Context, first *foggarav1.StreamRequest) (*direct.Conn, error) {
	if first.Accept != 0 {
		conn, ok := s.incoming.take(first.Accept)
		if !ok {
			return nil, connect.NewError(connect.CodeNotFound, fmt.Errorf("no stream waits as %d: accept each once, within %s", first.Accept, acceptTimeout))
		}
		return conn, nil
	}
	id, key, err := s.target(first.To)
	if err != nil {
		return nil, err
	}
	opts, err := directOptions(first.Options)
	if err != nil {
		return nil, err
	}
	var dialled net.Conn
	if id != "" {
		dialled, err = s.Direct.DialPeer(ctx, id, first.Name, opts...)
	} else {
		dialled, err = s.Direct.Dial(ctx, key, first.Name, opts...)
	}
	conn, _ := dialled.(*direct.Conn)
	return conn, err
}

// writeStream copies from the client to the peer. If the peer takes no more,
// what it has sent can still be read.
func writeStream(conn *direct.Conn, stream *byteStream, next *foggarav1.StreamRequest) (err error) {
	for err == nil {
		if _, err := conn.Write(next.Data); err != nil {
			return err
		}
		next, err = stream.Receive()
	}
	if errors.Is(err, io.EOF) {
		_ = conn.CloseWrite() // a peer that has closed needs no end
		return nil
	}
	conn.Reset()
	return err
}

// readStream copies from the peer to the client.
func readStream(conn *direct.Conn, stream *byteStream) error {
	for buf := make([]byte, readSize); ; {
		n, err := conn.Read(buf)
		end := errors.Is(err, io.EOF)
		if err != nil && !end {
			return err
		}
		if err := stream.Send(&foggarav1.StreamResponse{Data: buf[:n], End: end}); err != nil || end {
			return err
		}
	}
}
