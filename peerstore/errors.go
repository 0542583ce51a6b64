package peerstore

import (
	"errors"
	"fmt"

	"github.com/foggara/foggara/internal/stored"
)

// Why a node does not speak for a key. Self.Err matches one of these.
var (
	// ErrNoBinding means that the node holds neither a binding nor a pin.
	ErrNoBinding = errors.New("no binding")
	// ErrExpired means that the key's highest binding has expired.
	ErrExpired = errors.New("binding expired")
	// ErrRevoked means that the key's highest binding is a revocation.
	ErrRevoked = errors.New("binding revoked")
	// ErrDisplaced means that a higher binding or a pin names another node.
	ErrDisplaced = errors.New("displaced")
)

// Why input is refused.
var (
	// ErrInvalidBinding is returned for a binding that is not well formed.
	ErrInvalidBinding = errors.New("invalid binding")
	// ErrInvalidCard is returned for a card that is not well formed.
	ErrInvalidCard = errors.New("invalid card")
	// ErrOtherNetwork is returned for a binding, card or file of another network.
	ErrOtherNetwork = errors.New("other network")
	// ErrOtherPeer is returned when a node is given another node's binding.
	ErrOtherPeer = errors.New("binding is for another node")
	// ErrSuperseded is returned when a node is given a binding below one it knows.
	ErrSuperseded = errors.New("binding is superseded")
	// ErrNotPinned means that the validator set does not pin a key to this node.
	ErrNotPinned = errors.New("not pinned to this node")
	// ErrDamaged is returned by Open for a file that it cannot trust.
	ErrDamaged = stored.ErrDamaged
	// ErrNewerFormat is returned for a binding or file from a later release.
	ErrNewerFormat = stored.ErrNewerFormat
	// ErrClosed is returned by a Store after Close.
	ErrClosed = errors.New("identity store is closed")
)

// otherNetworkError matches ErrOtherNetwork without repeating its text.
type otherNetworkError struct{ what, theirs, ours, remedy string }

func (e *otherNetworkError) Error() string {
	return fmt.Sprintf("%s is for network %q, this node is on %q: %s", e.what, e.theirs, e.ours, e.remedy)
}

func (e *otherNetworkError) Unwrap() error { return ErrOtherNetwork }
