package coded

import (
	"context"
	"errors"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/protocols/coded/internal/core"
)

// Why a call did nothing.
var (
	// ErrTooLarge means that a payload exceeds Config.MaxPayload.
	ErrTooLarge = broadcast.ErrTooLarge
	// ErrNoBinding means that this node speaks for no validator of the set.
	ErrNoBinding = broadcast.ErrNoBinding
	// ErrQueueFull means that this node's earlier messages still take all its room.
	ErrQueueFull = core.ErrFull
	// ErrClosed means that the Service was closed.
	ErrClosed = errors.New("coded broadcast: closed")
)

// Result counts the validators of the set, as a broadcast.Result does;
// Attempted is the sum of the
// next three counts. It is telemetry: never use it for quorum, liveness or slashing.
type Result struct {
	// Delivered counts those for which a share or a copy was queued.
	Attempted, Delivered, Failed, Skipped int
	// FailedValidators have no live peering. Others may still bring them the message.
	FailedValidators []peerstore.Key
	// SkippedValidators run a release without coded broadcast, or have no verified
	// node. Skipped counts them and this node.
	SkippedValidators []peerstore.Key
	// Relays is the number of shares, or 0 if direct copies were sent.
	Relays int
}

// Received is a message that has arrived.
type Received struct {
	// From is the origin's verified key.
	From peerstore.Key
	// Payload is the receiver's to keep.
	Payload []byte
	// Dropped counts the messages that a full inbox lost since the one before.
	Dropped int
}

// Broadcaster is what a consensus engine needs. [Service] is the real one, and
// package codedtest has a mock.
type Broadcaster interface {
	// Broadcast sends payload to the whole set. It waits for no peer.
	Broadcast(ctx context.Context, payload []byte) (Result, error)
	// Receive waits for a message.
	Receive(ctx context.Context) (Received, error)
	// Expect limits the origins whose messages this node spends anything on.
	Expect(origins []peerstore.Key)
}
