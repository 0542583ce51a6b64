package cascade

import (
	"errors"
	"fmt"
	"strings"

	"github.com/foggara/foggara/internal/stored"
	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/protocols/cascade/internal/store"
)

// Errors of this package wrap one of these, and add the cause and the remedy.
var (
	// ErrInvalid is a malformed name, bookmark, configuration or argument.
	ErrInvalid = errors.New("invalid argument")
	// ErrConfig is a configuration that contradicts the stored log.
	ErrConfig = errors.New("configuration contradicts the stored log")
	// ErrNotFound is a log that is not open here, or a slot or record that does not exist.
	ErrNotFound = errors.New("not found")
	// ErrNotWriter is an append or a promotion on a node that may not write.
	ErrNotWriter = errors.New("this node is not the writer")
	// ErrIsWriter is a removal, without force, of a log that this node writes.
	ErrIsWriter = errors.New("this node is the writer")
	// ErrShared is an Append or a needless Promote on a shared log.
	ErrShared = errors.New("the log is shared")
	// ErrTooLarge is a payload, a proof or a call beyond its limit.
	ErrTooLarge = errors.New("too large")
	// ErrGap is an AppendAt beyond the next LSN.
	ErrGap = errors.New("append would leave a gap")
	// ErrConflict is an AppendAt that differs from the record already held.
	ErrConflict = errors.New("a different record is already there")
	// ErrPruned is a read of, or a repeat of, records that are no longer held.
	ErrPruned = errors.New("records are pruned")
	// ErrReplaced is a bookmark whose LSN belongs to another term.
	ErrReplaced = errors.New("the bookmark's record is not in the log's history")
	// ErrDiverged is any use of history that a writer's signature contradicts.
	ErrDiverged = errors.New("the log has diverged")
	// ErrStorage is a failed write, such as to a full disk. It also wraps the
	// operating system's error. Nothing acknowledged is lost.
	ErrStorage = errors.New("cannot write the log to disk")
	// ErrDamaged is stored data that fails its checksum, digest or seal.
	ErrDamaged = stored.ErrDamaged
	// ErrNewerFormat is a log stored by a newer release. It is left untouched.
	ErrNewerFormat = stored.ErrNewerFormat
	// ErrClosed is a call on a closed Service or one of its logs, or on a removed log.
	ErrClosed = errors.New("the log service is closed, or the log was removed")
)

const resyncRemedy = "resync the log"

// oneLine makes text that a peer or the application had a hand in fit for a status.
func oneLine(s string) string { return text.Clean(fmt.Sprintf("%.500s", s)) }

func damageCause(err error) string {
	return oneLine(strings.TrimPrefix(err.Error(), store.ErrDamaged.Error()+": "))
}

func errDamaged(log, cause string) error {
	return fmt.Errorf("log %q: the stored log is %w: %s: %s to fetch it from other nodes", log, ErrDamaged, cause, resyncRemedy)
}

func errResynced(log string) error {
	return fmt.Errorf("log %q: %w and was resynced during the read: read it again", log, ErrDiverged)
}

func errZeroLSN(log string) error {
	return fmt.Errorf("%w: log %q: the first LSN is 1", ErrInvalid, log)
}
