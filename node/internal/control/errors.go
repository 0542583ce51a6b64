package control

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"

	"connectrpc.com/connect"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/protocols/cascade"
	"github.com/foggara/foggara/protocols/coded"
	"github.com/foggara/foggara/protocols/direct"
	"github.com/foggara/foggara/protocols/gossip"
	"github.com/foggara/foggara/protocols/heads"
)

// errorCodes gives a protocol's errors their codes, so that a handler can
// return them as they are. The first match wins; no match is "unknown".
var errorCodes = []struct {
	code connect.Code
	errs []error
}{
	{connect.CodeCanceled, []error{context.Canceled}},
	{connect.CodeDeadlineExceeded, []error{context.DeadlineExceeded}},
	{connect.CodeInvalidArgument, []error{
		peerstore.ErrInvalidKey, peerstore.ErrUnknownScheme, peerstore.ErrBadSignature, peerstore.ErrAmbiguousName,
		peerstore.ErrInvalidBinding, peerstore.ErrOtherNetwork, peerstore.ErrOtherPeer, peerstore.ErrExpired,
		broadcast.ErrSelf, broadcast.ErrTooLarge, broadcast.ErrUnknownLane, broadcast.ErrInvalidChannel,
		cascade.ErrInvalid, cascade.ErrTooLarge,
		heads.ErrInvalidName, heads.ErrTooLarge, heads.ErrRejected,
		gossip.ErrInvalidTopic, gossip.ErrTooLarge,
	}},
	{connect.CodeNotFound, []error{peerstore.ErrUnknownName, broadcast.ErrNotFound, cascade.ErrNotFound}},
	{connect.CodeFailedPrecondition, []error{
		peerstore.ErrSuperseded, peerstore.ErrNotPinned, peerstore.ErrDisplaced,
		broadcast.ErrUnverified, broadcast.ErrNoBinding, broadcast.ErrLaneBusy, broadcast.ErrChannelExists, broadcast.ErrNoChannels,
		cascade.ErrConfig, cascade.ErrNotWriter, cascade.ErrIsWriter, cascade.ErrShared, cascade.ErrDiverged, cascade.ErrNewerFormat,
	}},
	{connect.CodeOutOfRange, []error{cascade.ErrGap, cascade.ErrPruned}},
	{connect.CodeAborted, []error{cascade.ErrConflict, cascade.ErrReplaced}},
	{connect.CodeInvalidArgument, []error{direct.ErrInvalid, direct.ErrSelf, direct.ErrTooLarge}},
	{connect.CodeNotFound, []error{direct.ErrNotFound, direct.ErrUnknownName}},
	{connect.CodeAlreadyExists, []error{direct.ErrNameTaken}},
	{connect.CodePermissionDenied, []error{direct.ErrForbidden}},
	{connect.CodeResourceExhausted, []error{direct.ErrBusy}},
	{connect.CodeAborted, []error{direct.ErrReset}},
	{connect.CodeUnavailable, []error{direct.ErrUnreachable, direct.ErrClosed}},
	{connect.CodeDataLoss, []error{cascade.ErrDamaged}},
	{connect.CodeInternal, []error{cascade.ErrStorage}},
	{connect.CodeResourceExhausted, []error{broadcast.ErrQueueFull, coded.ErrQueueFull, broadcast.ErrLagged, broadcast.ErrTooManyChannels, heads.ErrTooManyTopics, gossip.ErrTooManyTopics, gossip.ErrTooManySubscriptions}},
	{connect.CodeUnavailable, []error{broadcast.ErrUnreachable, broadcast.ErrPeeringEnded, broadcast.ErrClosed, coded.ErrClosed, cascade.ErrClosed, heads.ErrClosed, gossip.ErrClosed}},
}

// invalid is the error for a malformed request.
func invalid(format string, args ...any) error {
	return connect.NewError(connect.CodeInvalidArgument, fmt.Errorf(format, args...))
}

func errStopping() error {
	return connect.NewError(connect.CodeUnavailable, errors.New("the daemon is stopping: try again once it runs"))
}

func reportPanic(_ context.Context, spec connect.Spec, _ http.Header, cause any) error {
	log.Errorw("a control call panicked", "call", spec.Procedure, "cause", cause, "stack", string(debug.Stack()))
	return connect.NewError(connect.CodeInternal, fmt.Errorf("the daemon hit a bug (%v): see its log", cause))
}

// errorMapper applies errorCodes to the result of every call.
type errorMapper struct{ server context.Context }

func (m errorMapper) withCode(err error) error {
	if err == nil {
		return nil
	}
	if m.server.Err() != nil {
		return errStopping()
	}
	if known, ok := errors.AsType[*connect.Error](err); ok {
		return known
	}
	if code := codeOf(err); code != connect.CodeUnknown {
		return connect.NewError(code, err)
	}
	return err
}

func codeOf(err error) connect.Code {
	for _, entry := range errorCodes {
		for _, target := range entry.errs {
			if errors.Is(err, target) {
				return entry.code
			}
		}
	}
	return connect.CodeUnknown
}

func (m errorMapper) WrapUnary(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, req connect.AnyRequest) (connect.AnyResponse, error) {
		res, err := next(ctx, req)
		return res, m.withCode(err)
	}
}

func (m errorMapper) WrapStreamingHandler(next connect.StreamingHandlerFunc) connect.StreamingHandlerFunc {
	return func(ctx context.Context, conn connect.StreamingHandlerConn) error {
		return m.withCode(next(ctx, conn))
	}
}

func (errorMapper) WrapStreamingClient(next connect.StreamingClientFunc) connect.StreamingClientFunc {
	return next
}
