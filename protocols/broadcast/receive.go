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
	return s.receiveOne(ctx, s.channels[Urgent], s.channels[Bulk])
}

// Receive is Service.Receive on the channel. The message's Lane is the channel's.
func (c *Channel) Receive(ctx context.Context) (Received, error) { return c.s.receiveOne(ctx, c, nil) }

func (s *Service) receiveOne(ctx context.Context, first, second *Channel) (Received, error) {
	var one [1]Received
	_, err := s.inboxes.receive(ctx, nil, source{first, second}, one[:], nil)
	return one[0], err
}

// source is what one call receives from: a channel, or the two lanes.
type source [2]*Channel

// Consumer is the only receiver of its lanes or its channel, until it is closed.
type Consumer struct {
	inboxes *inboxes
	from    source
	closed  chan struct{}
}

// Consume reserves lanes (by default both), so that each can have a reader of
// its own. It returns ErrLaneBusy if one has a Consumer, or if Receive is waiting.
func (s *Service) Consume(lanes ...Lane) (*Consumer, error) {
	if len(lanes) == 0 {
		lanes = []Lane{Urgent, Bulk}
	}
	var from source
	for _, lane := range lanes {
		if err := tally.Check(context.Background(), uint8(lane), 0); err != nil {
			return nil, err
		}
		from[lane] = s.channels[lane]
	}
	return s.inboxes.consume(from)
}

// Consume reserves the channel for one reader, which can take many messages in a call.
func (c *Channel) Consume() (*Consumer, error) { return c.s.inboxes.consume(source{c}) }

func (b *inboxes) consume(from source) (*Consumer, error) {
	consumer := &Consumer{inboxes: b, from: from, closed: make(chan struct{})}
	b.mu.Lock()
	defer b.mu.Unlock()
	for c := range from.all {
		if err := c.reservable(); err != nil {
			return nil, err
		}
	}
	for c := range from.all {
		c.mailbox.consumer = consumer
	}
	return consumer, nil
}

func (s *source) all(yield func(*Channel) bool) {
	for _, c := range s {
		if c != nil && !yield(c) {
			return
		}
	}
}

// reservable needs the inboxes' mu.
func (c *Channel) reservable() error {
	switch m := c.mailbox; {
	case m.shut:
		return ErrClosed
	case m.consumer != nil || m.listener != nil || m.receivers > 0:
		return c.busy()
	}
	return nil
}

func (c *Channel) busy() error {
	if c.isLane() {
		return fmt.Errorf("the %s %w: stop that one first", c.cfg.Lane, ErrLaneBusy)
	}
	return channelBusy(c.cfg.Name)
}

// channelBusy is ErrLaneBusy, in a channel's words.
type channelBusy string

func (e channelBusy) Error() string {
	return "channel " + string(e) + " already has a consumer: stop that one first"
}
func (channelBusy) Unwrap() error { return ErrLaneBusy }

// Receive is Service.Receive on what the Consumer holds.
func (c *Consumer) Receive(ctx context.Context) (Received, error) {
	var one [1]Received
	_, err := c.ReceiveBatch(ctx, one[:])
	return one[0], err
}

// ReceiveBatch waits for one message, and then takes those that are waiting,
// up to len(into) or until they have 16 MiB. It takes none when it returns an error.
func (c *Consumer) ReceiveBatch(ctx context.Context, into []Received) (int, error) {
	return c.ReceiveInto(ctx, into, nil)
}

// ReceiveInto is ReceiveBatch without an allocation for each message. The
// payloads lie in buf, so they last only until the caller reuses it. One that
// does not fit in the rest of buf gets new memory.
func (c *Consumer) ReceiveInto(ctx context.Context, into []Received, buf []byte) (int, error) {
	return c.inboxes.receive(ctx, c, c.from, into, buf)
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
	for held := range c.from.all {
		held.mailbox.consumer = nil
	}
}

// receive serves a Consumer, or with nil a call that shares its source.
func (b *inboxes) receive(ctx context.Context, consumer *Consumer, from source, into []Received, buf []byte) (n int, err error) {
	mailboxes := make([]*mailbox, 0, len(from))
	for _, c := range from {
		if c != nil {
			mailboxes = append(mailboxes, c.mailbox)
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for {
		if err = b.mayReceive(ctx, consumer, &from); err == nil {
			n = b.takeBatch(mailboxes, into, buf)
		}
		if err != nil || n > 0 || len(into) == 0 {
			break
		}
		b.wait(ctx, consumer, mailboxes)
	}
	// This call may have used up a signal that another one needs.
	for _, m := range mailboxes {
		if m.first != nil && m.receivers > 0 {
			wait.Signal(m.ready)
		}
	}
	return n, err
}

func (b *inboxes) mayReceive(ctx context.Context, consumer *Consumer, from *source) error {
	if consumer != nil && isClosed(consumer.closed) {
		return ErrClosed
	}
	for c := range from.all {
		if m := c.mailbox; m.shut {
			return ErrClosed
		} else if m.consumer != consumer || m.listener != nil {
			return c.busy()
		}
	}
	return ctx.Err()
}

// wait releases mu until one of the mailboxes may have a message.
func (b *inboxes) wait(ctx context.Context, consumer *Consumer, mailboxes []*mailbox) {
	var ready [len(source{})]chan struct{}
	var closed chan struct{}
	if consumer != nil {
		closed = consumer.closed
	}
	for i, m := range mailboxes {
		ready[i] = m.ready
		m.receivers++
	}
	b.mu.Unlock()
	select {
	case <-ready[0]:
	case <-ready[1]:
	case <-ctx.Done():
	case <-closed:
	case <-mailboxes[0].closed:
	}
	b.mu.Lock()
	for _, m := range mailboxes {
		m.receivers--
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
