package broadcast

import (
	"context"
	"errors"
	"fmt"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast/internal/tally"
	"github.com/foggara/foggara/protocols/flow"
)

// BroadcastToValidators copies msg once, and queues it for each distinct
// target. It returns an error only when no target was tried.
func (s *Service) BroadcastToValidators(ctx context.Context, msg Message, targets []peerstore.Key) (Result, error) {
	t, payload, err := s.prepare(ctx, msg)
	if err != nil {
		return Result{}, err
	}
	return Result(tally.Broadcast(targets, func(key peerstore.Key) error {
		return s.enqueue(t, key, msg.Lane, payload)
	})), nil
}

// SendToValidator copies msg and queues it for target. A nil error does not
// mean that it has arrived.
func (s *Service) SendToValidator(ctx context.Context, target peerstore.Key, msg Message) error {
	t, payload, err := s.prepare(ctx, msg)
	if err != nil {
		return err
	}
	return s.enqueue(t, target, msg.Lane, payload)
}

// ReachableValidatorCount counts the distinct targets with a live peering.
func (s *Service) ReachableValidatorCount(targets []peerstore.Key) int {
	return tally.Reachable(targets, s.current().reachable)
}

// IsValidatorReachable reports whether target has a live peering.
func (s *Service) IsValidatorReachable(target peerstore.Key) bool {
	return s.current().reachable(target)
}

func (s *Service) prepare(ctx context.Context, msg Message) (*table, []byte, error) {
	if err := tally.Check(ctx, uint8(msg.Lane), len(msg.Payload)); err != nil {
		return nil, nil, err
	}
	if s.closing.Load() {
		return nil, nil, ErrClosed
	}
	t := s.current()
	if t.self.Err != nil {
		return nil, nil, fmt.Errorf("%w: %w", ErrNoBinding, t.self.Err)
	}
	payload := make([]byte, len(msg.Payload))
	copy(payload, msg.Payload)
	return t, payload, nil
}

func (s *Service) enqueue(t *table, key peerstore.Key, lane Lane, payload []byte) error {
	r := t.remotes[key]
	if r == nil {
		if key == t.self.Key {
			return ErrSelf
		}
		return refuse(&s.drops.notFound, ErrNotFound)
	}
	if p := r.live.Load(); p != nil {
		err := p.lanes.writers[lane].TrySend(payload)
		if err == nil {
			return nil
		}
		if errors.Is(err, flow.ErrCapacity) {
			return refuse(&s.drops.queueFull, ErrQueueFull)
		}
		return refuse(&s.drops.unreachable, ErrUnreachable)
	}
	switch entry, _ := t.view.Lookup(key); idleState(entry) {
	case Unknown:
		return refuse(&s.drops.notFound, ErrNotFound)
	case Unverified:
		return refuse(&s.drops.unverified, ErrUnverified)
	default:
		return refuse(&s.drops.unreachable, ErrUnreachable)
	}
}
