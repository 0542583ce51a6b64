package direct

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/flow"
)

// lingerTimeout is how long a closed stream waits for its peer to take the rest.
const lingerTimeout = 2 * time.Minute

var (
	errAborted     = fmt.Errorf("%w by this node", ErrReset)
	errWriteClosed = fmt.Errorf("write after CloseWrite: %w", net.ErrClosed)
)

// Conn is the net.Conn that Dial and a listener return. As on TCP, Write
// returns once the bytes are queued, and Read gives io.EOF only after all that
// the peer wrote. A stream that was cut gives ErrReset.
type Conn struct {
	local, remote Addr
	byKey         bool // it ends when the peer no longer speaks for remote.Key
	counts        *counts

	// ctx ends when the user may no longer read or write, and its cause says why.
	ctx                         context.Context
	cancel                      context.CancelCauseFunc
	readDeadline, writeDeadline *deadline

	readMu  sync.Mutex
	in      *reader
	rest    []byte // of a piece that Read had no room for
	readErr error
	drained chan struct{} // closed when readErr is set

	writeMu  sync.Mutex
	out      *flow.Writer
	finished bool // the empty piece that marks the end is queued
}

func (s *Service) newConn(remote Addr, byKey bool, in *reader, out *flow.Writer) *Conn {
	c := &Conn{
		local: s.addr(s.host.ID(), remote.Name), remote: remote, byKey: byKey, counts: &s.counts,
		in: in, out: out, drained: make(chan struct{}),
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.readDeadline, c.writeDeadline = newDeadline(c.ctx), newDeadline(c.ctx)
	s.list(c)
	return c
}

// Peer returns the peer at the other end, which libp2p has authenticated.
func (c *Conn) Peer() peer.ID { return c.remote.Peer }

// Key returns the validator key that the peer spoke for when the stream began,
// or the zero Key. A stream that was dialled by key, or accepted from validators
// only, is cut when that stops being true.
func (c *Conn) Key() peerstore.Key { return c.remote.Key }

// LocalAddr returns an Addr.
func (c *Conn) LocalAddr() net.Addr { return c.local }

// RemoteAddr returns an Addr.
func (c *Conn) RemoteAddr() net.Addr { return c.remote }

// Read implements net.Conn.
func (c *Conn) Read(p []byte) (int, error) {
	c.readMu.Lock()
	defer c.readMu.Unlock()
	ctx, err := c.readDeadline.context()
	if err != nil || len(p) == 0 {
		return 0, err
	}
	if len(c.rest) == 0 {
		piece, err := c.next(ctx, p)
		if len(piece) <= len(p) { // so it is in p already
			return len(piece), err
		}
		c.rest = piece
	}
	n := copy(p, c.rest)
	c.rest = c.rest[n:]
	return n, nil
}

func (c *Conn) next(ctx context.Context, buf []byte) ([]byte, error) {
	if c.readErr != nil {
		return nil, c.readErr
	}
	piece, err := c.in.take(ctx, buf)
	if len(piece) > 0 {
		c.counts.bytesIn.Add(uint64(len(piece)))
		return piece, nil
	}
	if err != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	c.readErr = cmp.Or(err, io.EOF)
	close(c.drained)
	return nil, c.readErr
}

// Write implements net.Conn. After a timeout the stream can still be used, and n is exact.
func (c *Conn) Write(p []byte) (n int, err error) {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	ctx, err := c.writeDeadline.context()
	if err != nil {
		return 0, err
	}
	if c.finished {
		return 0, errWriteClosed
	}
	for piece := range slices.Chunk(p, maxPiece) {
		if err = c.send(ctx, copyPiece(piece)); err != nil {
			break
		}
		n += len(piece)
	}
	c.counts.bytesOut.Add(uint64(n))
	return n, err
}

func (c *Conn) send(ctx context.Context, piece []byte) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	if err := c.out.SendWait(ctx, piece); err != nil {
		return cmp.Or(context.Cause(ctx), cut(err))
	}
	return nil
}

// CloseWrite ends this direction: the peer reads io.EOF, and can still write.
func (c *Conn) CloseWrite() error {
	if err := context.Cause(c.ctx); err != nil {
		return err
	}
	return c.finish(c.ctx)
}

func (c *Conn) finish(ctx context.Context) (err error) {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	if !c.finished {
		err = c.send(ctx, nil)
		c.finished = err == nil
	}
	return err
}

// Close ends both directions and returns at once. What was written is still
// sent, and what was not read is dropped.
func (c *Conn) Close() error {
	c.cancel(net.ErrClosed)
	return nil
}

// Reset is Close for a stream that went wrong: it sends nothing more, and the
// peer gets ErrReset in place of io.EOF.
func (c *Conn) Reset() { c.cancel(errAborted) }

func (c *Conn) closed() bool { return errors.Is(context.Cause(c.ctx), net.ErrClosed) }

// SetDeadline implements net.Conn.
func (c *Conn) SetDeadline(t time.Time) error {
	return cmp.Or(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// SetReadDeadline implements net.Conn.
func (c *Conn) SetReadDeadline(t time.Time) error {
	c.readDeadline.set(t)
	return context.Cause(c.ctx)
}

// SetWriteDeadline implements net.Conn.
func (c *Conn) SetWriteDeadline(t time.Time) error {
	c.writeDeadline.set(t)
	return context.Cause(c.ctx)
}

// run returns when the stream holds nothing any more. service ends with the Service.
func (c *Conn) run(service context.Context) {
	defer context.AfterFunc(service, func() { c.cancel(ErrClosed) })()
	c.awaitEnd()
	c.in.close()
	if c.closed() {
		ctx, cancel := context.WithTimeout(service, lingerTimeout)
		defer cancel()
		if c.finish(ctx) == nil {
			_ = c.out.Flush(ctx)
		}
	}
	_ = c.out.Close()
	if c.ctx.Err() != nil {
		_ = c.SetDeadline(time.Time{}) // stops the timers
	}
}

// awaitEnd returns when the user has ended the stream, or the peer has and no
// data waits. Until then it keeps its place, so a peer cannot pile up memory by
// leaving streams behind.
func (c *Conn) awaitEnd() {
	for _, ended := range []<-chan struct{}{c.in.Done(), c.out.Done()} {
		select {
		case <-ended:
		case <-c.ctx.Done():
			return
		}
	}
	if c.in.inbox.Stats().Waiting.Bytes > 0 {
		select {
		case <-c.drained:
		case <-c.ctx.Done():
		}
	}
}
