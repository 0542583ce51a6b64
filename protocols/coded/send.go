package coded

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/foggara/foggara/internal/codeword"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/coded/internal/core"
)

// Broadcast encodes payload and starts to send it to the whole set. It waits for
// no peer, and the caller may reuse payload once it has returned. After an error
// nothing was sent.
func (s *Service) Broadcast(ctx context.Context, payload []byte) (Result, error) {
	if len(payload) > s.cfg.MaxPayload {
		return Result{}, fmt.Errorf("%w: %d bytes, the limit for a coded message is %d", ErrTooLarge, len(payload), s.cfg.MaxPayload)
	}
	if err := ctx.Err(); err != nil {
		return Result{}, err
	}
	s.activate()
	result, targets, shape, err := s.plan(len(payload))
	if err != nil {
		return Result{}, err
	}
	word, err := codeword.Encode(shape, payload, core.Names(targets))
	if err != nil {
		return Result{}, err
	}
	s.lock()
	defer s.mu.Unlock()
	if err = s.maySend(); err == nil {
		err = s.core.Publish(time.Now(), word, targets)
	}
	if err != nil {
		return Result{}, err
	}
	return result, nil
}

// maySend needs mu.
func (s *Service) maySend() error {
	self := s.view.Self()
	switch _, member := s.view.Lookup(self.Key); {
	case s.closing:
		return ErrClosed
	case self.Err != nil:
		return fmt.Errorf("%w: %w", ErrNoBinding, self.Err)
	case !member:
		return fmt.Errorf("%w: its key is outside the validator set", ErrNoBinding)
	}
	return nil
}

func (s *Service) plan(size int) (result Result, targets []peerstore.Key, shape codeword.Shape, err error) {
	s.lock()
	defer s.mu.Unlock()
	if err = s.maySend(); err != nil {
		return result, nil, shape, err
	}
	self := s.view.Self().Key
	for _, entry := range s.view.Entries() {
		switch live := s.peerings.IsValidatorReachable(entry.Key); {
		case entry.Leaving:
		case entry.Key == self:
			result.Skipped++
		case live && s.speaksCoded(entry):
			targets = append(targets, entry.Key)
		case !live && entry.State == peerstore.Verified:
			result.FailedValidators = append(result.FailedValidators, entry.Key)
		default:
			result.SkippedValidators = append(result.SkippedValidators, entry.Key)
		}
	}
	shape, err = s.core.Plan(time.Now(), size, len(targets))
	result.Delivered, result.Failed, result.Skipped = len(targets), len(result.FailedValidators), result.Skipped+len(result.SkippedValidators)
	result.Attempted, result.Relays = result.Delivered+result.Failed+result.Skipped, shape.Relays
	return result, targets, shape, err
}

// speaksCoded goes by open streams, or else by what the peer told identify. It needs mu.
func (s *Service) speaksCoded(entry peerstore.Entry) bool {
	out := s.senders[entry.Key]
	if out != nil && out.open {
		return true
	}
	known, _ := s.host.Peerstore().GetProtocols(entry.Peer)
	if len(known) == 0 {
		return out == nil || !out.refused
	}
	speaks := slices.Contains(known, protocolID)
	if speaks && out != nil && out.refused {
		wait.Signal(out.retry)
	}
	return speaks
}
