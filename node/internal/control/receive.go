package control

import (
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
)

// minWait lets a call that will not wait still take what has already arrived.
const minWait = 10 * time.Millisecond

type receiveStream = connect.BidiStream[foggarav1.ReceiveStreamRequest, foggarav1.ReceiveResponse]

func (s messagesService) Receive(ctx context.Context, req *connect.Request[foggarav1.ReceiveRequest]) (*connect.Response[foggarav1.ReceiveResponse], error) {
	consumer, err := s.consume(req.Msg.Lanes)
	if err != nil {
		return nil, err
	}
	defer consumer.Close()
	waiting := ctx
	if req.Msg.Wait != nil {
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(ctx, max(req.Msg.Wait.AsDuration(), minWait))
		defer cancel()
	}
	taken := make([]broadcast.Received, min(max(req.Msg.Limit, 1), maxBatchItems))
	n, err := consumer.ReceiveBatch(waiting, taken)
	if err != nil && (ctx.Err() != nil || waiting.Err() == nil) {
		return nil, err
	}
	return connect.NewResponse(&foggarav1.ReceiveResponse{Messages: s.incoming(taken[:n])}), nil
}

func (s messagesService) ReceiveStream(ctx context.Context, stream *receiveStream) error {
	first, err := stream.Receive()
	if errors.Is(err, io.EOF) {
		return nil
	}
	if err != nil {
		return err
	}
	consumer, err := s.consume(first.Lanes)
	if err != nil {
		return err
	}
	// This runs before the end of the stream is written, so a client that has
	// read to the end knows that the lanes are free.
	defer consumer.Close()

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	budget := newCredit(first.Credit)
	// This ends at the latest when the call does, which closes the request.
	s.tasks.Go(func(context.Context) { stop(budget.readFrom(stream)) })

	if err := stream.Send(&foggarav1.ReceiveResponse{}); err != nil {
		return err
	}
	taken := make([]broadcast.Received, maxBatchItems)
	for ctx.Err() == nil {
		allowed := budget.wait(ctx, len(taken))
		if allowed == 0 {
			break
		}
		n, err := consumer.ReceiveBatch(ctx, taken[:allowed])
		if err != nil && ctx.Err() == nil {
			return err
		}
		budget.spend(n)
		// What was taken is sent even if the client has asked to stop meanwhile.
		if err := sendMessages(stream, s.incoming(taken[:n])); err != nil {
			return err
		}
		clear(taken[:n])
	}
	if err := context.Cause(ctx); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

func sendMessages(stream *receiveStream, messages []*foggarav1.IncomingMessage) error {
	for len(messages) > 0 {
		n, size := 1, len(messages[0].Payload)
		for ; n < len(messages); n++ {
			// A key can be kilobytes long, and so outweigh a vote.
			if size += len(messages[n].Payload) + len(messages[n].From); size > maxBatchBytes {
				break
			}
		}
		if err := stream.Send(&foggarav1.ReceiveResponse{Messages: messages[:n]}); err != nil {
			return err
		}
		messages = messages[n:]
	}
	return nil
}

func (s messagesService) consume(requested []foggarav1.Lane) (*broadcast.Consumer, error) {
	var lanes []broadcast.Lane
	for _, l := range requested {
		lane, err := parseLane(l)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(lanes, lane) {
			lanes = append(lanes, lane)
		}
	}
	return s.Broadcaster.Consume(lanes...)
}

func (s messagesService) incoming(taken []broadcast.Received) []*foggarav1.IncomingMessage {
	type sender struct{ key, name string }
	view, senders := s.Identity.View(), map[peerstore.Key]sender{}
	backing := make([]foggarav1.IncomingMessage, len(taken))
	messages := make([]*foggarav1.IncomingMessage, len(taken))
	for i, r := range taken {
		from, known := senders[r.From]
		if !known {
			entry, _ := view.Lookup(r.From)
			from = sender{r.From.String(), entry.Name}
			senders[r.From] = from
		}
		m := &backing[i]
		m.From, m.FromName, m.Payload, m.Peering = from.key, from.name, r.Payload, r.Peering
		if r.Lane == broadcast.Bulk {
			m.Lane = foggarav1.Lane_LANE_BULK
		}
		messages[i] = m
	}
	return messages
}

// credit is how many more messages a stream's client will take.
type credit struct {
	mu    sync.Mutex
	left  uint64
	added chan struct{}
}

func newCredit(initial uint64) *credit {
	return &credit{left: initial, added: make(chan struct{}, 1)}
}

// readFrom adds the client's credits until it stops sending them, and returns why.
func (c *credit) readFrom(stream *receiveStream) error {
	for {
		req, err := stream.Receive()
		if err != nil {
			return err
		}
		if len(req.Lanes) > 0 {
			return invalid("only the first request of a stream may name lanes: open another stream")
		}
		c.mu.Lock()
		c.left += min(req.Credit, math.MaxUint64-c.left)
		c.mu.Unlock()
		wait.Signal(c.added)
	}
}

// wait returns the credit, up to limit, once there is some; or 0 when ctx ends.
func (c *credit) wait(ctx context.Context, limit int) int {
	for {
		c.mu.Lock()
		left := c.left
		c.mu.Unlock()
		if left > 0 {
			return int(min(left, uint64(limit)))
		}
		select {
		case <-c.added:
		case <-ctx.Done():
			return 0
		}
	}
}

func (c *credit) spend(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.left -= uint64(n)
}
