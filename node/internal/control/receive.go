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
	take, release, err := s.reserve(req.Msg.Lanes, req.Msg.Channel, false)
	if err != nil {
		return nil, err
	}
	defer release()
	waiting := ctx
	if req.Msg.Wait != nil {
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(ctx, max(req.Msg.Wait.AsDuration(), minWait))
		defer cancel()
	}
	messages, err := take(waiting, int(min(max(req.Msg.Limit, 1), maxBatchItems)))
	if err != nil && (ctx.Err() != nil || waiting.Err() == nil) {
		return nil, err
	}
	return connect.NewResponse(&foggarav1.ReceiveResponse{Messages: messages}), nil
}

func (s messagesService) ReceiveStream(ctx context.Context, stream *receiveStream) error {
	first, err := stream.Receive()
	if errors.Is(err, io.EOF) {
		return nil
	}
	if err != nil {
		return err
	}
	take, release, err := s.reserve(first.Lanes, first.Channel, first.Events)
	if err != nil {
		return err
	}
	// This runs before the end of the stream is written, so a client that has
	// read to the end knows that the lanes are free.
	defer release()

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	budget := newCredit(first.Credit)
	// This ends at the latest when the call does, which closes the request.
	s.tasks.Go(func(context.Context) { stop(budget.readFrom(stream)) })

	if err := stream.Send(&foggarav1.ReceiveResponse{}); err != nil {
		return err
	}
	for ctx.Err() == nil {
		allowed := budget.wait(ctx, maxBatchItems)
		if allowed == 0 {
			break
		}
		messages, err := take(ctx, allowed)
		if err != nil && ctx.Err() == nil {
			return err
		}
		budget.spend(len(messages))
		// What was taken is sent even if the client has asked to stop meanwhile.
		if err := sendMessages(stream, messages); err != nil {
			return err
		}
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

// takeFunc waits for one message, and takes at most limit.
type takeFunc func(ctx context.Context, limit int) ([]*foggarav1.IncomingMessage, error)

// reserve holds a channel, or without one the lanes, until release is called.
func (s messagesService) reserve(requested []foggarav1.Lane, channel string, events bool) (_ takeFunc, release func(), err error) {
	var lanes []broadcast.Lane
	for _, l := range requested {
		lane, err := parseLane(l)
		if err != nil {
			return nil, nil, err
		}
		lanes = append(lanes, lane)
	}
	var from []*broadcast.Channel
	if channel != "" {
		r := route{channel: channel}
		if slices.Contains(lanes, broadcast.Bulk) {
			r.lane = broadcast.Bulk
		}
		c, err := s.open(r)
		if err != nil {
			return nil, nil, err
		}
		from = append(from, c)
	} else {
		for _, lane := range []broadcast.Lane{broadcast.Urgent, broadcast.Bulk} {
			if len(lanes) == 0 || slices.Contains(lanes, lane) {
				from = append(from, s.Broadcaster.Lane(lane))
			}
		}
	}
	var consumer *broadcast.Consumer
	switch {
	case events:
		return s.listen(from, channel)
	case channel != "":
		consumer, err = from[0].Consume()
	default:
		consumer, err = s.Broadcaster.Consume(lanes...)
	}
	var taken []broadcast.Received
	return func(ctx context.Context, limit int) ([]*foggarav1.IncomingMessage, error) {
		taken = slices.Grow(taken[:0], limit)[:limit]
		n, err := consumer.ReceiveBatch(ctx, taken)
		defer clear(taken[:n])
		return s.incoming(taken[:n], channel), err
	}, consumer.Close, err
}

// listen takes events in order with messages, one at a time.
func (s messagesService) listen(from []*broadcast.Channel, channel string) (_ takeFunc, release func(), _ error) {
	listener, err := s.Broadcaster.Listen(from...)
	return func(ctx context.Context, _ int) ([]*foggarav1.IncomingMessage, error) {
		d, err := listener.Next(ctx)
		if err != nil {
			return nil, err
		}
		messages := s.incoming([]broadcast.Received{d.Received}, channel)
		if d.Event != nil {
			messages[0].Event = peeringEvent(*d.Event)
		}
		return messages, nil
	}, listener.Close, err
}

func (s messagesService) incoming(taken []broadcast.Received, channel string) []*foggarav1.IncomingMessage {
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
		m.Lane, m.Channel = foggarav1.Lane(r.Lane), channel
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
		if len(req.Lanes) > 0 || req.Channel != "" || req.Events {
			return invalid("only the first request of a stream may name lanes, a channel or events: open another stream")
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
