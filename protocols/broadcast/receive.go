package broadcast

import (
	"context"
	"fmt"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast/internal/tally"
)

// Received is a message that has arrived.
type Received struct {
	// From is the sender's verified key.
	From peerstore.Key
	Lane Lane
	// Payload is the receiver's to keep, unless it lent the memory to ReceiveInto.
	Payload []byte
	// Peering is the number of the peering that brought it, as in its Up event.
	// Where it changes for one sender, messages may be missing.
	Peering uint64
}

// Receive waits for the next message on either lane: urgent ones first, and
// from each sender in turn. Concurrent calls share the messages. It returns
// ErrLaneBusy while a Consumer holds a lane, and takes no message when it
// returns an error.
func (s *Service) Receive(ctx context.Context) (Received, error) {
	var one [1]Received
	_, err := s.inboxes.receive(ctx, nil, one[:], nil)
	return one[0], err
}

// Consumer is the only receiver of its lanes, until it is closed.
type Consumer struct {
	inboxes *inboxes
	lanes   [tally.Lanes]bool
	closed  chan struct{}
}

// Consume reserves lanes (by default both), so that each can have a reader of
// its own. It returns ErrLaneBusy if one has a Consumer, or if Receive is waiting.
func (s *Service) Consume(lanes ...Lane) (*Consumer, error) {
	if len(lanes) == 0 {
		lanes = []Lane{Urgent, Bulk}
	}
	b := s.inboxes
	c := &Consumer{inboxes: b, closed: make(chan struct{})}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, lane := range lanes {
		if err := tally.Check(context.Background(), uint8(lane), 0); err != nil {
			return nil, err
		}
		if b.lanes[lane].consumer != nil || b.lanes[lane].receivers > 0 {
			return nil, busy(lane)
		}
		c.lanes[lane] = true
	}
	for _, lane := range lanes {
		b.lanes[lane].consumer = c
	}
	return c, nil
}

func busy(lane Lane) error {
	return fmt.Errorf("the %s %w: stop that one first", lane, ErrLaneBusy)
}

// Receive is Service.Receive on the Consumer's lanes.
func (c *Consumer) Receive(ctx context.Context) (Received, error) {
	var one [1]Received
	_, err := c.ReceiveBatch(ctx, one[:])
	return one[0], err
}

// ReceiveBatch waits for one message, and then takes those that are waiting,
// up to len(into). It takes none when it returns an error.
func (c *Consumer) ReceiveBatch(ctx context.Context, into []Received) (int, error) {
	return c.ReceiveInto(ctx, into, nil)
}

// ReceiveInto is ReceiveBatch without an allocation for each message. The
// payloads lie in buf, so they last only until the caller reuses it. One that
// does not fit in the rest of buf gets new memory.
func (c *Consumer) ReceiveInto(ctx context.Context, into []Received, buf []byte) (int, error) {
	return c.inboxes.receive(ctx, c, into, buf)
}

// Close frees the lanes. Messages that were not received stay in their inboxes.
func (c *Consumer) Close() {
	b := c.inboxes
	b.mu.Lock()
	defer b.mu.Unlock()
	if isClosed(c.closed) {
		return
	}
	close(c.closed)
	for lane, held := range c.lanes {
		if held {
			b.lanes[lane].consumer = nil
		}
	}
}

// receive serves a Consumer, or Service.Receive if c is nil.
func (b *inboxes) receive(ctx context.Context, c *Consumer, into []Received, buf []byte) (n int, err error) {
	lanes, closed := [tally.Lanes]bool{true, true}, b.closed
	if c != nil {
		lanes, closed = c.lanes, c.closed
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for {
		if err = b.mayReceive(ctx, c, closed); err == nil {
			n = b.take(lanes, into, buf)
		}
		if err != nil || n > 0 || len(into) == 0 {
			break
		}
		b.wait(ctx, lanes, closed)
	}
	// This call may have used up a signal that another one needs.
	for lane := range b.lanes {
		if queue := &b.lanes[lane]; queue.first != nil && queue.receivers > 0 {
			wait.Signal(queue.ready)
		}
	}
	return n, err
}

func (b *inboxes) mayReceive(ctx context.Context, c *Consumer, closed <-chan struct{}) error {
	if isClosed(b.closed) || c != nil && isClosed(closed) {
		return ErrClosed
	}
	for lane := range b.lanes {
		if c == nil && b.lanes[lane].consumer != nil {
			return busy(Lane(lane))
		}
	}
	return ctx.Err()
}

// wait releases mu until one of the lanes may have a message.
func (b *inboxes) wait(ctx context.Context, lanes [tally.Lanes]bool, closed <-chan struct{}) {
	var ready [tally.Lanes]chan struct{}
	for lane, wanted := range lanes {
		if wanted {
			ready[lane] = b.lanes[lane].ready
			b.lanes[lane].receivers++
		}
	}
	b.mu.Unlock()
	select {
	case <-ready[Urgent]:
	case <-ready[Bulk]:
	case <-ctx.Done():
	case <-closed:
	case <-b.closed:
	}
	b.mu.Lock()
	for lane, wanted := range lanes {
		if wanted {
			b.lanes[lane].receivers--
		}
	}
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
