package broadcast

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast/internal/tally"
	"github.com/foggara/foggara/protocols/flow"
)

// minShared is the size from which the budget counts a broadcast's payload once,
// and not in each queue.
const minShared = 4 << 10

// outgoing is a message on its way into queues.
type outgoing struct {
	payload []byte
	shared  *flow.Shared // or nil
	wait    bool         // for room
}

// BroadcastToValidators copies msg once, and queues it for each distinct
// target. It returns an error only when no target was tried.
func (s *Service) BroadcastToValidators(ctx context.Context, msg Message, targets []peerstore.Key) (Result, error) {
	if err := tally.Check(ctx, uint8(msg.Lane), len(msg.Payload)); err != nil {
		return Result{}, err
	}
	return s.channels[msg.Lane].Broadcast(ctx, msg.Payload, targets)
}

// SendToValidator copies msg and queues it for target. A nil error does not
// mean that it has arrived.
func (s *Service) SendToValidator(ctx context.Context, target peerstore.Key, msg Message) error {
	if err := tally.Check(ctx, uint8(msg.Lane), len(msg.Payload)); err != nil {
		return err
	}
	return s.channels[msg.Lane].Send(ctx, target, msg.Payload)
}

// Broadcast is Service.BroadcastToValidators on the channel. It never blocks. A
// validator that runs a release without channels counts as skipped.
func (c *Channel) Broadcast(ctx context.Context, payload []byte, targets []peerstore.Key) (Result, error) {
	t, m, err := c.prepare(ctx, payload, false)
	if err != nil {
		return Result{}, err
	}
	if len(payload) >= minShared && c.s.cfg.Budget != nil {
		m.shared = flow.Share(m.payload)
	}
	return Result(tally.Broadcast(targets, func(key peerstore.Key) error { return c.enqueue(ctx, t, key, &m) })), nil
}

// Send is Service.SendToValidator on the channel. It never blocks.
func (c *Channel) Send(ctx context.Context, target peerstore.Key, payload []byte) error {
	return c.send(ctx, target, payload, false)
}

// SendWait is Send that waits for room where Send gives ErrQueueFull. It does
// not wait for a peering: it returns ErrUnreachable without one, or if that ends.
func (c *Channel) SendWait(ctx context.Context, target peerstore.Key, payload []byte) error {
	return c.send(ctx, target, payload, true)
}

func (c *Channel) send(ctx context.Context, target peerstore.Key, payload []byte, wait bool) error {
	t, m, err := c.prepare(ctx, payload, wait)
	if err != nil {
		return err
	}
	return c.enqueue(ctx, t, target, &m)
}

// Flush waits until the messages that live peerings have accepted for targets,
// or with none for anybody, are in the peers' inboxes. If a peering ends first,
// its error matches ErrPeeringEnded.
func (c *Channel) Flush(ctx context.Context, targets ...peerstore.Key) error {
	return c.s.flushWriters(ctx, targets, func(p *peering) []*writer { return []*writer{p.carrier.writer(c)} })
}

// Flush is Channel.Flush for both lanes and every channel.
func (s *Service) Flush(ctx context.Context, targets ...peerstore.Key) error {
	return s.flushWriters(ctx, targets, func(p *peering) (writers []*writer) {
		for slot := range p.carrier.writers {
			writers = append(writers, p.carrier.writers[slot].Load())
		}
		return writers
	})
}

func (s *Service) flushWriters(ctx context.Context, targets []peerstore.Key, of func(*peering) []*writer) error {
	var first atomic.Pointer[error]
	s.eachLive(targets, func(p *peering) {
		var flushes sync.WaitGroup
		for _, w := range slices.DeleteFunc(of(p), func(w *writer) bool { return w == nil }) {
			flushes.Go(func() {
				if w.Flush(ctx) != nil {
					err := fmt.Errorf("flushing to %s: %w", p.remote.key.Short(), cmp.Or(ctx.Err(), ErrPeeringEnded))
					first.CompareAndSwap(nil, &err)
				}
			})
		}
		flushes.Wait()
	})
	if err := first.Load(); err != nil {
		return *err
	}
	return nil
}

func (c *Channel) prepare(ctx context.Context, payload []byte, wait bool) (t *table, m outgoing, err error) {
	if len(payload) > c.cfg.MaxMessageSize {
		return nil, m, fmt.Errorf("%w: %d bytes, the limit of channel %s is %d", ErrTooLarge, len(payload), c.cfg.Name, c.cfg.MaxMessageSize)
	}
	if err := ctx.Err(); err != nil {
		return nil, m, err
	}
	if c.s.closing.Load() || c.closing.Load() {
		return nil, m, ErrClosed
	}
	if t = c.s.current(); t.self.Err != nil {
		return nil, m, fmt.Errorf("%w: %w", ErrNoBinding, t.self.Err)
	}
	own := make([]byte, len(payload))
	copy(own, payload)
	return t, outgoing{payload: own, wait: wait}, nil
}

func (c *Channel) enqueue(ctx context.Context, t *table, key peerstore.Key, m *outgoing) error {
	r := t.remotes[key]
	if r == nil {
		if key == t.self.Key {
			return ErrSelf
		}
		return c.drops.count(ErrNotFound)
	}
	if p := r.live.Load(); p != nil {
		return c.drops.count(c.sendOn(ctx, p, m))
	}
	switch entry, _ := t.view.Lookup(key); idleState(entry) {
	case Unknown:
		return c.drops.count(ErrNotFound)
	case Unverified:
		return c.drops.count(ErrUnverified)
	default:
		return c.drops.count(ErrUnreachable)
	}
}

func (c *Channel) sendOn(ctx context.Context, p *peering, m *outgoing) error {
	for {
		w, err := p.queue(c)
		switch {
		case err != nil:
			return err
		case m.wait:
			err = w.SendWait(ctx, m.payload)
		case m.shared != nil:
			err = w.TrySendShared(m.shared)
		default:
			err = w.TrySend(m.payload)
		}
		switch {
		case err == nil:
			return nil
		case errors.Is(err, flow.ErrCapacity):
			return ErrQueueFull
		case m.wait && ctx.Err() != nil:
			return ctx.Err()
		case c.isLane() || p.tasks.Cancelled():
			return ErrUnreachable
		}
		// The peer has closed the channel, so the message waits in a new queue.
		p.writerEnded(w, err)
	}
}
