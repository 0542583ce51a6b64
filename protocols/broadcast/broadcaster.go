package broadcast

import (
	"context"
	"errors"
	"fmt"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast/internal/feed"
	"github.com/foggara/foggara/protocols/broadcast/internal/tally"
)

// MaxMessageSize is the size of the largest payload: 16 MiB.
const MaxMessageSize = tally.MaxMessageSize

// Why a message did not go to one target.
var (
	// ErrSelf means that the target is this node's own key.
	ErrSelf = tally.ErrSelf
	// ErrNotFound means that the target is outside the validator set and its
	// grace period, or that no binding for it is known.
	ErrNotFound = tally.ErrNotFound
	// ErrUnverified means that the target's binding has expired or is revoked,
	// or that its peer has not yet proved itself to this node.
	ErrUnverified = tally.ErrUnverified
	// ErrUnreachable means that the target is verified, but has no live peering.
	ErrUnreachable = tally.ErrUnreachable
	// ErrQueueFull means that the target's queue for the lane is full.
	ErrQueueFull = tally.ErrQueueFull
)

// Why a call did nothing at all.
var (
	// ErrTooLarge means that a payload exceeds MaxMessageSize, or its channel's limit.
	ErrTooLarge = tally.ErrTooLarge
	// ErrUnknownLane means that a lane is neither Urgent nor Bulk.
	ErrUnknownLane = tally.ErrUnknownLane
	// ErrNoBinding means that this node has no valid binding or pin.
	ErrNoBinding = errors.New("this node speaks for no validator")
	// ErrLaneBusy means that a Consumer or a Listener holds the lane or channel.
	ErrLaneBusy = errors.New("lane already has a consumer")
	// ErrClosed means that the Service, or the part of it that was called, is closed.
	ErrClosed = feed.ErrClosed
)

// Lane separates messages that must not wait for each other.
type Lane uint8

const (
	// Urgent is for votes: small messages, sent at once and received first.
	Urgent Lane = iota
	// Bulk is for proposals: it is paced so that it delays no vote.
	Bulk
)

var laneNames = [tally.Lanes]string{"urgent", "bulk"}

// String returns "urgent" or "bulk".
func (l Lane) String() string {
	if l >= tally.Lanes {
		return fmt.Sprintf("lane(%d)", uint8(l))
	}
	return laneNames[l]
}

// Message is what an application sends. The caller may reuse Payload once the
// call has returned.
type Message struct {
	Lane    Lane
	Payload []byte
}

// Result counts the targets of a broadcast; Attempted is the sum of the other
// three counts. It is telemetry: never use it for quorum, liveness or slashing.
// Delivered says only that the message was queued for a live peering.
type Result struct {
	Attempted, Delivered, Failed, Skipped int
	// FailedValidators are the targets that were unreachable or had a full queue.
	FailedValidators []peerstore.Key
}

// Broadcaster is what a consensus engine needs to send. [Service] is the real
// one, and package broadcasttest has a mock. No method blocks.
type Broadcaster interface {
	// BroadcastToValidators queues msg once for each distinct target. It returns
	// an error only when no target was tried.
	BroadcastToValidators(ctx context.Context, msg Message, targets []peerstore.Key) (Result, error)
	// SendToValidator queues msg for one target, or says why not.
	SendToValidator(ctx context.Context, target peerstore.Key, msg Message) error
	// ReachableValidatorCount counts the distinct targets with a live peering.
	ReachableValidatorCount(targets []peerstore.Key) int
	// IsValidatorReachable reports whether target has a live peering.
	IsValidatorReachable(target peerstore.Key) bool
}

// Receiver is what a consensus engine needs to receive. [Service] is the real
// one, and package broadcasttest has a mock.
type Receiver interface {
	// Receive waits for the next message on either lane.
	Receive(ctx context.Context) (Received, error)
	// Watch returns a Watcher with an Up event for each live peering, and then every change.
	Watch() *Watcher
}
