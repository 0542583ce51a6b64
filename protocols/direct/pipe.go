package direct

import (
	"bytes"
	"context"
	"sync"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/protocols/flow"
)

// Bytes travel on a flow stream as items of at most maxPiece.
const (
	scope    = "direct"
	maxPiece = 32 << 10

	sendBuffer    = 256 << 10
	sendPieces    = 1024
	receiveBuffer = 4 << 20
)

// pieces spares a busy stream an allocation for each piece.
var pieces = sync.Pool{New: func() any { return new([maxPiece]byte) }}

// copyPiece returns a copy for a Writer that has recyclePiece. A small one gets
// no buffer of the pool, which would hold far more than the budget counts.
func copyPiece(data []byte) []byte {
	if len(data) < maxPiece/2 {
		return bytes.Clone(data)
	}
	return append(pieces.Get().(*[maxPiece]byte)[:0], data...)
}

func recyclePiece(piece []byte) {
	if cap(piece) == maxPiece {
		pieces.Put((*[maxPiece]byte)(piece[:maxPiece]))
	}
}

// newWriter takes a nil recycle for data that is not this package's own.
func (s *Service) newWriter(o options, recycle func([]byte)) *flow.Writer {
	cfg := flow.WriterConfig{
		Scope: scope, Weight: o.weight, Budget: s.cfg.Budget, Recycle: recycle,
		Queue: flow.Limits{Operations: sendPieces, Bytes: sendBuffer},
	}
	if o.lane == broadcast.Bulk {
		cfg.Pacer = s.cfg.Pacer
	}
	return flow.PrepareWriter(cfg)
}

// reader is a flow.Reader that copies into its caller's buffer. It has one caller at a time.
type reader struct {
	*flow.Reader
	inbox *flow.Inbox
	ready chan struct{}
}

// newReader takes over stream. Its inbox is a group of its own, so that one
// left unread never holds the turn for which another waits.
func (s *Service) newReader(stream network.Stream) (*reader, error) {
	r := &reader{ready: make(chan struct{}, 1)}
	r.inbox = flow.NewInboxGroup(s.cfg.Budget).NewInbox(receiveBuffer, func() { wait.Signal(r.ready) })
	var err error
	if r.Reader, err = flow.NewReader(stream, flow.ReaderConfig{Scope: scope, MaxItem: maxPiece, Inbox: r.inbox}); err != nil {
		r.inbox.Close()
		return nil, err
	}
	return r, nil
}

// take returns the next piece, at the start of buf if it fits there. Pieces that
// arrived before the stream ended come before its error.
func (r *reader) take(ctx context.Context, buf []byte) ([]byte, error) {
	for {
		err := r.Err()
		if piece, _, waited := r.inbox.Take(buf[:len(buf):len(buf)]); waited > 0 {
			return piece, nil
		}
		if err != nil {
			return nil, cut(err)
		}
		select {
		case <-r.ready:
		case <-r.Done():
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (r *reader) close() {
	_ = r.Close()
	r.inbox.Close()
}
