package coded

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/codeword"
	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/coded/internal/pb"
	"github.com/foggara/foggara/protocols/flow"
)

const (
	// maxPeerStreams covers a sender's two streams, and the two that replace them.
	maxPeerStreams     = 4
	maxStrangerStreams = 64

	maxHello = 64
	maxNote  = 4 << 10
	maxPiece = codeword.MaxPieceSize + maxNote

	// Pieces are taken as they come, so a stream's buffer only has to cover its
	// part of the downlink for a round trip.
	allBuffers = 32 << 20
	minBuffer  = 64 << 10
)

// source names one of a validator's two streams to this node.
type source struct {
	key  peerstore.Key
	kind pb.Hello_Kind
}

// inbound is the stream that a source has now. It is cancelled under the
// Service's mu, and hands the core nothing after that.
type inbound struct {
	peer   peer.ID
	cancel context.CancelFunc
}

func (s *Service) serve(ctx context.Context, stream *streams.Stream, hello *pb.Hello) error {
	if hello.Kind != pb.Hello_KIND_PIECES && hello.Kind != pb.Hello_KIND_NOTES {
		return fmt.Errorf("a stream of unknown kind %d", hello.Kind)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	streams.Bind(ctx, stream)
	in := &inbound{stream.Conn().RemotePeer(), cancel}
	from, validators, err := s.admit(in, hello.Kind)
	if err != nil {
		return err
	}
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.served[from] == in {
			delete(s.served, from)
		}
	}()
	s.activate()
	if hello.Kind == pb.Hello_KIND_NOTES {
		return s.readNotes(ctx, from.key, stream)
	}
	return s.readPieces(ctx, from.key, stream, min(max(allBuffers/validators, minBuffer), flow.DefaultBuffer))
}

// admit puts a stream in the place of its source's last one.
func (s *Service) admit(in *inbound, kind pb.Hello_Kind) (from source, validators int, err error) {
	s.lock()
	defer s.mu.Unlock()
	key, ok := speaker(s.view, in.peer)
	if !ok {
		return from, 0, errors.New("the peer speaks for no validator of the set")
	}
	from = source{key, kind}
	if old := s.served[from]; old != nil {
		old.cancel()
	}
	s.served[from] = in
	if out := s.senders[key]; out != nil {
		wait.Signal(out.retry)
	}
	return from, len(s.view.Entries()), nil
}

func (s *Service) readPieces(ctx context.Context, from peerstore.Key, stream *streams.Stream, buffer int) error {
	reader, err := flow.NewReader(stream, flow.ReaderConfig{Scope: scope, MaxItem: maxPiece, Buffer: buffer, Budget: s.cfg.Budget})
	if err != nil {
		return err
	}
	defer func() { _ = reader.Close() }()
	for {
		var piece pb.Piece
		item, err := reader.Next(ctx)
		if err == nil {
			err = proto.Unmarshal(item, &piece)
		}
		if err != nil {
			return err
		}
		digest := sha256.Sum256(piece.Data)
		s.lock()
		if err = ctx.Err(); err == nil {
			err = s.core.Piece(time.Now(), from, &piece, digest)
		}
		s.mu.Unlock()
		if err != nil {
			return err
		}
	}
}

func (s *Service) readNotes(ctx context.Context, from peerstore.Key, stream *streams.Stream) error {
	_ = stream.SetDeadline(time.Time{})
	for in := bufio.NewReaderSize(stream, 256); ; {
		var note pb.Note
		err := frame.Read(in, &note, maxNote)
		if err != nil {
			return err
		}
		s.lock()
		if err = ctx.Err(); err == nil {
			err = s.core.Note(time.Now(), from, &note)
		}
		s.noted.Notify()
		s.mu.Unlock()
		if err != nil {
			return err
		}
	}
}
