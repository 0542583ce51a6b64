package cometbft

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
)

const (
	// queueMessages bounds a stream's queue, beside its class's bytes.
	queueMessages = 1024
	// A peer has writeTimeout for each writeChunk bytes of a message, or loses its link.
	writeChunk, writeTimeout = 256 << 10, time.Minute
)

// streamLink carries each class on a stream. A message is its channel's ID, its
// length as a varint, and its bytes.
type streamLink struct {
	routes  routes
	streams [classCount]*stream
}

// stream puts a queue before a connection, so that a send need not block.
type stream struct {
	conn  net.Conn
	size  int
	room  *semaphore.Weighted
	queue chan message
}

type message struct {
	channel byte
	data    []byte
}

func newStreamLink(conns [classCount]net.Conn, r routes) *streamLink {
	l := &streamLink{routes: r}
	for c, conn := range conns {
		size := classes[c].queueBytes
		l.streams[c] = &stream{conn, size, semaphore.NewWeighted(int64(size)), make(chan message, queueMessages)}
	}
	return l
}

// cost lets an empty queue take a message of any size, and none more than queueMessages.
func (s *stream) cost(data []byte) int64 {
	return int64(min(max(len(data), s.size/queueMessages), s.size))
}

func (l *streamLink) send(ctx context.Context, channel byte, data []byte, waits bool) error {
	s := l.streams[classOf(channel)]
	switch {
	case len(data) > l.routes.channels[channel].maxSize:
		return broadcast.ErrTooLarge
	case waits:
		if err := s.room.Acquire(ctx, s.cost(data)); err != nil {
			return err
		}
	case !s.room.TryAcquire(s.cost(data)):
		return broadcast.ErrQueueFull
	}
	s.queue <- message{channel, data}
	return nil
}

func (l *streamLink) run(ctx context.Context, deliver func(byte, []byte) error) error {
	loops, ctx := errgroup.WithContext(ctx)
	for _, s := range l.streams {
		loops.Go(func() error { return s.write(ctx) })
		loops.Go(func() error { return readMessages(s.conn, l.routes, deliver) })
		loops.Go(func() error {
			<-ctx.Done()
			return s.conn.Close()
		})
	}
	return loops.Wait()
}

func (s *stream) write(ctx context.Context) error {
	w := bufio.NewWriter(s.conn)
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case m := <-s.queue:
			s.room.Release(s.cost(m.data))
			// A bufio.Writer keeps its first error for Flush.
			_ = s.conn.SetWriteDeadline(time.Now().Add(writeTimeout * time.Duration(1+len(m.data)/writeChunk)))
			_, _ = w.Write(binary.AppendUvarint([]byte{m.channel}, uint64(len(m.data))))
			_, _ = w.Write(m.data)
			if err := w.Flush(); err != nil {
				return err
			}
		}
	}
}

func readMessages(conn io.Reader, routes routes, deliver func(byte, []byte) error) error {
	for r := bufio.NewReader(conn); ; {
		channel, err := r.ReadByte()
		if err != nil {
			return err
		}
		size, err := binary.ReadUvarint(r)
		if err != nil {
			return err
		}
		if route, ok := routes.channels[channel]; !ok {
			return fmt.Errorf("%w: there is no channel %#x", errBadMessage, channel)
		} else if size > uint64(route.maxSize) {
			return fmt.Errorf("%w on channel %#x: it has %d bytes, and the limit is %d", errBadMessage, channel, size, route.maxSize)
		}
		// The buffer grows as bytes arrive, so a length alone claims no memory.
		var data bytes.Buffer
		if _, err := io.CopyN(&data, r, int64(size)); err != nil {
			return err
		}
		if err := deliver(channel, data.Bytes()); err != nil {
			return err
		}
	}
}

func (*streamLink) validator() peerstore.Key { return peerstore.Key{} }
func (*streamLink) ip() net.IP               { return net.IPv4zero }
