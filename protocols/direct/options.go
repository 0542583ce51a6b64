package direct

import (
	"fmt"

	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/protocols/broadcast"
)

// Bounds on names and options.
const (
	// MaxNameSize is the length in bytes of the longest name.
	MaxNameSize = 255
	// MaxWeight is the largest weight.
	MaxWeight = 1000
)

// Option sets something for a listener, a handler, a stream or a request. Lane
// and weight are about what this node sends; the peer has its own.
type Option func(*options)

type options struct {
	members bool
	lane    broadcast.Lane
	weight  int
}

// ForMembers opens a listener or a handler to members that are not validators.
func ForMembers() Option { return func(o *options) { o.members = true } }

// WithLane sets the lane. The default, Bulk, is paced so that it delays no
// vote. Urgent sends at once, and is for streams that carry little.
func WithLane(lane broadcast.Lane) Option { return func(o *options) { o.lane = lane } }

// WithWeight sets the part of a busy connection that a stream gets in the Bulk
// lane, against the weights of the others. The default is 1.
func WithWeight(weight int) Option { return func(o *options) { o.weight = weight } }

// CheckName reports whether name can be that of a listener or a handler.
func CheckName(name string) error {
	if name == "" || len(name) > MaxNameSize || name != text.Clean(name) {
		return fmt.Errorf("%w: the name %.40q must be 1 to %d bytes of printable UTF-8", ErrInvalid, name, MaxNameSize)
	}
	return nil
}

func newOptions(name string, opts []Option) (options, error) {
	o := options{lane: broadcast.Bulk, weight: 1}
	for _, apply := range opts {
		apply(&o)
	}
	switch {
	case o.lane != broadcast.Urgent && o.lane != broadcast.Bulk:
		return o, fmt.Errorf("%w: there is no %s", ErrInvalid, o.lane)
	case o.weight < 1 || o.weight > MaxWeight:
		return o, fmt.Errorf("%w: the weight is %d, want 1 to %d", ErrInvalid, o.weight, MaxWeight)
	}
	return o, CheckName(name)
}
