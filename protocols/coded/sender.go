package coded

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/protocols/coded/internal/core"
	"github.com/foggara/foggara/protocols/coded/internal/pb"
	"github.com/foggara/foggara/protocols/flow"
)

const (
	scope = "coded"
	// minFrame takes a third of a millisecond at 100 Mbit/s.
	minFrame = 4 << 10

	firstPause = 100 * time.Millisecond
	maxPause   = 5 * time.Second
)

// sender sends to one validator for as long as a peering lasts. It has a paced
// stream for pieces, and another for notes, which must not wait behind them.
type sender struct {
	s      *Service
	key    peerstore.Key
	cancel context.CancelFunc
	retry  chan struct{} // a peer that refused the protocol seems to have it now

	// Guarded by the Service's mu.
	open, refused bool
}

func (s *Service) followPeerings(ctx context.Context) {
	for {
		watcher := s.peerings.Watch()
		event, err := watcher.Next(ctx)
		for ; err == nil; event, err = watcher.Next(ctx) {
			s.replaceSender(ctx, event)
		}
		watcher.Close()
		s.mu.Lock()
		for _, out := range s.senders {
			out.cancel()
		}
		clear(s.senders)
		s.mu.Unlock()
		if !errors.Is(err, broadcast.ErrLagged) {
			return
		}
	}
}

func (s *Service) replaceSender(ctx context.Context, event broadcast.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if out := s.senders[event.Validator]; out != nil {
		out.cancel()
		delete(s.senders, event.Validator)
	}
	if event.Kind == broadcast.Up {
		out := &sender{s: s, key: event.Validator, retry: make(chan struct{}, 1)}
		ctx, out.cancel = context.WithCancel(ctx)
		s.senders[out.key] = out
		s.tasks.Go(func(context.Context) { out.keepOpen(ctx) })
	}
}

func (out *sender) keepOpen(ctx context.Context) {
	var backoff wait.Backoff
	for conn := out.s.peerings.Conn(out.key); conn != nil; conn = out.s.peerings.Conn(out.key) {
		began := time.Now()
		err := out.run(ctx, conn)
		log.Debugw("the streams to a validator ended", "validator", out.key.Short(), "err", err)
		refused := streams.Unsupported(err)
		out.s.mu.Lock()
		out.refused = refused
		out.s.mu.Unlock()
		if refused {
			select {
			case <-out.retry:
			case <-ctx.Done():
			}
		}
		if time.Since(began) > maxPause {
			backoff.Reset()
		}
		if !wait.Sleep(ctx, backoff.Next(firstPause, maxPause)) {
			return
		}
	}
}

// run returns when either stream has failed.
func (out *sender) run(ctx context.Context, conn network.Conn) error {
	var workers sync.WaitGroup
	defer workers.Wait()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	// The context resets both streams, and not End.
	pieces, err := streams.Open(ctx, conn, protocolID, helloTimeout, &pb.Hello{Kind: pb.Hello_KIND_PIECES})
	if err != nil {
		return err
	}
	notes, err := streams.Open(ctx, conn, protocolID, helloTimeout, &pb.Hello{Kind: pb.Hello_KIND_NOTES})
	if err != nil {
		return err
	}
	writer, err := flow.NewWriter(pieces, flow.WriterConfig{Scope: scope, Pacer: out.s.cfg.Pacer, Budget: out.s.cfg.Budget, MinFrame: minFrame, OnEnd: fail})
	if err != nil {
		return err
	}
	defer func() { _ = writer.Close() }()
	_ = notes.SetDeadline(time.Time{})

	hasPiece, hasNote := make(chan struct{}, 1), make(chan struct{}, 1)
	out.s.lock()
	if _, member := out.s.view.Lookup(out.key); !member || ctx.Err() != nil {
		out.s.mu.Unlock()
		return ctx.Err()
	}
	queue := out.s.core.Connect(time.Now(), out.key, func() { wait.Signal(hasPiece) }, func() { wait.Signal(hasNote) })
	out.open = true
	out.s.mu.Unlock()
	defer func() {
		out.s.mu.Lock()
		defer out.s.mu.Unlock()
		out.s.core.Disconnect(queue)
		out.open = false
	}()

	workers.Go(func() { fail(out.sendNotes(ctx, queue, notes, hasNote)) })
	workers.Go(func() {
		// Nothing comes back, so this only tells of a reset, which may have lost a note.
		_, err := notes.Read(make([]byte, 1))
		fail(err)
	})
	fail(out.sendPieces(ctx, queue, writer, hasPiece))
	return context.Cause(ctx)
}

func (out *sender) sendPieces(ctx context.Context, queue *core.Queue, writer *flow.Writer, ready <-chan struct{}) error {
	for {
		if err := writer.WaitEmpty(ctx); err != nil {
			return err
		}
		piece, err := next(ctx, &out.s.mu, ready, func() *pb.Piece { return out.s.core.NextPiece(time.Now(), queue) })
		if err != nil {
			return err
		}
		item, err := proto.Marshal(piece)
		if err == nil {
			err = writer.SendWait(ctx, item)
		}
		if err != nil {
			return err
		}
	}
}

func (out *sender) sendNotes(ctx context.Context, queue *core.Queue, stream network.Stream, ready <-chan struct{}) error {
	for {
		note, err := next(ctx, &out.s.mu, ready, func() *pb.Note { return out.s.core.NextNote(queue) })
		if err == nil {
			err = frame.Write(stream, note)
		}
		if err != nil {
			return err
		}
	}
}

// next calls take under mu, now and after each signal, until it gives something.
func next[T any](ctx context.Context, mu *sync.Mutex, ready <-chan struct{}, take func() *T) (*T, error) {
	for {
		mu.Lock()
		taken := take()
		mu.Unlock()
		if taken != nil {
			return taken, nil
		}
		select {
		case <-ready:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
