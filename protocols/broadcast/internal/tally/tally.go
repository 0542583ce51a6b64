// Package tally counts the targets of a broadcast, for the real Broadcaster and
// the mock alike.
package tally

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/foggara/foggara/peerstore"
)

// The limits of a message.
const (
	Lanes          = 2
	MaxMessageSize = 16 << 20
)

// The errors that package broadcast exports under the same names.
var (
	ErrTooLarge    = errors.New("message too large")
	ErrUnknownLane = errors.New("unknown lane")
	ErrSelf        = errors.New("that is this node's own key: a node does not send to itself")
	ErrNotFound    = errors.New("not in the validator set, or no binding is known")
	ErrUnverified  = errors.New("validator is not verified: its status gives the reason")
	ErrUnreachable = errors.New("validator is unreachable: its status gives the reason")
	ErrQueueFull   = errors.New("the queue to this validator is full: it is not reading, so try again later")
)

// Result is broadcast.Result.
type Result struct {
	Attempted, Delivered, Failed, Skipped int
	FailedValidators                      []peerstore.Key
}

// Check refuses a call before any target is tried.
func Check(ctx context.Context, lane uint8, size int) error {
	if size > MaxMessageSize {
		return fmt.Errorf("%w: %d bytes, the limit is %d (16 MiB)", ErrTooLarge, size, MaxMessageSize)
	}
	if lane >= Lanes {
		return fmt.Errorf("%w %d: use Urgent or Bulk", ErrUnknownLane, lane)
	}
	return ctx.Err()
}

// Broadcast calls send once for each distinct target, and counts what it
// returns: nil or one of this package's errors, unwrapped.
func Broadcast(targets []peerstore.Key, send func(peerstore.Key) error) Result {
	result := Result{Attempted: len(targets)}
	distinct(targets, func(key peerstore.Key) {
		switch send(key) {
		case nil:
			result.Delivered++
		case ErrUnreachable, ErrQueueFull: //nolint:errorlint // never wrapped, and this is the hot path
			if result.FailedValidators == nil {
				result.FailedValidators = make([]peerstore.Key, 0, len(targets)-result.Delivered)
			}
			result.FailedValidators = append(result.FailedValidators, key)
		}
	})
	result.Failed = len(result.FailedValidators)
	result.Skipped = result.Attempted - result.Delivered - result.Failed
	return result
}

// Reachable counts the distinct targets that are.
func Reachable(targets []peerstore.Key, is func(peerstore.Key) bool) (count int) {
	distinct(targets, func(key peerstore.Key) {
		if is(key) {
			count++
		}
	})
	return count
}

// scratch is reused, so that a call allocates the same for any number of targets.
type scratch struct {
	seen map[peerstore.Key]struct{}
	// distinct is the last list without its repeats. An engine gives the same one for a whole epoch.
	distinct []peerstore.Key
}

var scratches = sync.Pool{New: func() any { return &scratch{seen: map[peerstore.Key]struct{}{}} }}

func distinct(targets []peerstore.Key, visit func(peerstore.Key)) {
	s := scratches.Get().(*scratch)
	if !slices.Equal(targets, s.distinct) {
		s.distinct = s.distinct[:0]
		for _, key := range targets {
			if s.seen[key] = struct{}{}; len(s.seen) > len(s.distinct) {
				s.distinct = append(s.distinct, key)
			}
		}
		clear(s.seen)
	}
	for _, key := range s.distinct {
		visit(key)
	}
	scratches.Put(s)
}
