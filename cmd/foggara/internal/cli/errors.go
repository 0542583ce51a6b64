package cli

import (
	"context"
	"errors"
	"strings"

	"connectrpc.com/connect"

	"github.com/foggara/foggara/internal/dial"
)

// explain turns an error into the line that the user sees: the daemon's own
// words, without the wrapping of the transport.
func explain(err error) string {
	line := err.Error()
	if rpc, ok := errors.AsType[*connect.Error](err); ok {
		line = strings.Replace(line, rpc.Error(), explainCall(rpc), 1)
	} else if errors.Is(err, context.Canceled) {
		line = strings.Replace(line, context.Canceled.Error(), "interrupted", 1)
	}
	line = secretRemedy(err, line)
	return dial.WithRemedy(strings.ReplaceAll(strings.TrimSpace(line), "\n", "; "))
}

func explainCall(err *connect.Error) string {
	if cause, ok := errors.AsType[*dialError](err); ok {
		return cause.Error()
	}
	switch {
	case connect.IsWireError(err):
		return err.Message()
	case err.Code() == connect.CodeCanceled:
		return "interrupted"
	case err.Code() == connect.CodeDeadlineExceeded:
		return "the daemon did not answer in time: check that it is not stopped or overloaded"
	case err.Code() == connect.CodeUnimplemented:
		return "the daemon does not have this command: restart it with this version of foggara"
	default:
		return "lost the connection to the daemon (" + err.Message() + "): check that it still runs with foggara status"
	}
}

// timedOut reports whether a call ended at its deadline, on either side.
func timedOut(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || connect.CodeOf(err) == connect.CodeDeadlineExceeded
}
