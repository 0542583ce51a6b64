package direct

import (
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/protocols/direct/internal/pb"
)

var (
	// ErrInvalid is returned for a name or an option that is not well formed.
	ErrInvalid = errors.New("invalid argument")
	// ErrNameTaken is returned for a name that has a listener, or a handler, already.
	ErrNameTaken = errors.New("the name is taken")
	// ErrNotFound is returned for a key that is not in the validator set.
	ErrNotFound = errors.New("the key is not in the validator set")
	// ErrSelf is returned for this node's own key or peer ID.
	ErrSelf = errors.New("the target is this node")
	// ErrUnreachable is returned when the peer is not known, or cannot be dialled.
	ErrUnreachable = errors.New("the peer is unreachable")
	// ErrUnknownName is returned when the peer has no listener, or no handler, of that name.
	ErrUnknownName = errors.New("the peer serves nothing under that name")
	// ErrForbidden is returned when the peer does not serve that name to this node.
	ErrForbidden = errors.New("the peer does not take this node for a validator, or for a member where that is enough")
	// ErrBusy is returned when the peer is at a limit. It has done nothing, so try again.
	ErrBusy = errors.New("the peer is at its limit of streams or requests")
	// ErrTooLarge is returned for a payload above MaxRequestSize.
	ErrTooLarge = errors.New("the payload is too large")
	// ErrReset is returned when a stream or a request was cut. The peer may have
	// had any part of what was sent.
	ErrReset = errors.New("the stream was cut")
	// ErrClosed is returned after the Service's Close.
	ErrClosed = errors.New("the direct service is closed")
)

// HandlerError is the error that the peer's handler returned.
type HandlerError struct {
	// Message is its text, cut to 1 KiB and made safe to print.
	Message string
}

func (e *HandlerError) Error() string { return "the peer's handler failed: " + e.Message }

// refusals are the statuses that mean that no handler ran.
var refusals = map[pb.Status]error{
	pb.Status_STATUS_UNKNOWN_NAME: ErrUnknownName,
	pb.Status_STATUS_FORBIDDEN:    ErrForbidden,
	pb.Status_STATUS_BUSY:         ErrBusy,
}

func refusal(status pb.Status, name string) error {
	if err := refusals[status]; err != nil {
		return fmt.Errorf("%q: %w", name, err)
	}
	return fmt.Errorf("%w: the peer answered with status %d", ErrReset, status)
}

// cut explains why an exchange on a libp2p stream failed.
func cut(err error) error {
	var code network.StreamErrorCode
	if reset, ok := errors.AsType[*network.StreamError](err); ok {
		code = reset.ErrorCode
	}
	if code == network.StreamResourceLimitExceeded {
		return ErrBusy
	}
	// The peer's reset can overtake its answer to the protocol's name.
	if streams.Unsupported(err) || code == network.StreamProtocolNegotiationFailed {
		return fmt.Errorf("%w: it has no streams or requests at all, so it may run an older release", ErrUnknownName)
	}
	// Not wrapped: io.EOF inside would pass for the peer's orderly end.
	return fmt.Errorf("%w: %s", ErrReset, err.Error())
}
