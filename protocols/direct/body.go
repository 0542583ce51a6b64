package direct

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/protocols/direct/internal/pb"
)

// Bounds on payloads.
const (
	// MaxRequestSize is the length in bytes of the largest request.
	MaxRequestSize = 16 << 20
	// MaxReplySize is the length in bytes of the largest reply.
	MaxReplySize = 128 << 20

	// maxInline is the largest payload that goes in its message, at once. A larger
	// one is pulled as a flow stream, which costs a round trip and delays no vote.
	maxInline      = 16 << 10
	maxMessageSize = maxInline + maxHelloSize

	// stallTimeout is how long a pulled payload may make no progress.
	stallTimeout = 30 * time.Second
)

// offerBody returns the Body for payload. Once that has been sent, send gives the
// payload to the peer that pulls it. send is nil if there is nothing to pull, and
// must else be called.
func (s *Service) offerBody(to peer.ID, payload []byte, o options) (body *pb.Body, send func(context.Context)) {
	s.counts.bytesOut.Add(uint64(len(payload)))
	if len(payload) <= maxInline {
		return &pb.Body{Inline: payload}, nil
	}
	offer := s.offers.add(to)
	// The reader's side reports a failure, so this one has nothing to return.
	return &pb.Body{Size: uint64(len(payload)), Token: offer.token}, func(ctx context.Context) {
		defer offer.withdraw()
		w := s.newWriter(o, nil)
		defer w.Close()
		ctx, progress, stop := untilStalled(ctx)
		defer stop()
		if offer.start(ctx, w) != nil {
			return
		}
		for piece := range slices.Chunk(payload, maxPiece) {
			if progress(); w.SendWait(ctx, piece) != nil {
				return
			}
		}
		// The reader ends the stream when it has everything.
		select {
		case <-w.Done():
		case <-ctx.Done():
		}
	}
}

// readBody returns the payload that body holds or offers. The caller has checked its size.
func (s *Service) readBody(ctx context.Context, conn network.Conn, body *pb.Body) (payload []byte, err error) {
	if payload = body.GetInline(); body.GetSize() > 0 {
		if payload, err = s.pullBody(ctx, conn, body); err != nil {
			return nil, err
		}
	}
	s.counts.bytesIn.Add(uint64(len(payload)))
	return payload, nil
}

func (s *Service) pullBody(ctx context.Context, conn network.Conn, body *pb.Body) ([]byte, error) {
	stream, err := pull(ctx, conn, body.Token)
	if err != nil {
		return nil, cut(err)
	}
	r, err := s.newReader(stream)
	if err != nil {
		return nil, cut(err)
	}
	defer r.close()
	ctx, progress, stop := untilStalled(ctx)
	defer stop()
	payload := make([]byte, body.Size)
	for rest := payload; len(rest) > 0; progress() {
		piece, err := r.take(ctx, rest)
		if err != nil {
			return nil, err
		}
		// Whole pieces only, or a byte now and then would pass for progress.
		if len(piece) != min(len(rest), maxPiece) {
			return nil, cut(errors.New("a piece of the payload has the wrong size"))
		}
		rest = rest[len(piece):]
	}
	return payload, nil
}

// untilStalled returns a context that ends when progress is not called for stallTimeout.
func untilStalled(parent context.Context) (ctx context.Context, progress, stop func()) {
	ctx, cancel := context.WithCancelCause(parent)
	timer := time.AfterFunc(stallTimeout, func() { cancel(fmt.Errorf("%w: the payload stood still for %s", ErrReset, stallTimeout)) })
	return ctx, func() { timer.Reset(stallTimeout) }, func() {
		timer.Stop()
		cancel(nil)
	}
}
