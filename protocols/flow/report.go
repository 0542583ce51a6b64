package flow

import "errors"

// The errors of a Sender and a Receiver. Only ErrCapacity is cured by waiting.
var (
	ErrInvalid  = errors.New("flow: invalid argument")
	ErrChannel  = errors.New("flow: wrong channel")
	ErrCapacity = errors.New("flow: no room")
	ErrHistory  = errors.New("flow: histories differ")
	ErrReport   = errors.New("flow: inconsistent report")
)

// Prefix is a position and the history up to it. A user with no history to
// check leaves Digest zero.
type Prefix struct {
	Seq    uint64
	Digest [32]byte
}

// follows reports whether p can be the position after previous.
func (p Prefix) follows(previous Prefix) bool {
	return p.Seq > previous.Seq || p == previous
}

// Channel names one opening of a stream. The receiver draws a new random Epoch
// for each, so that a report cannot be carried over to another.
type Channel struct {
	Scope string
	Epoch [16]byte
}

// Operation is one frame on the wire. It may cover many positions, or none
// (Prefix == Previous) when it is a piece of a large item.
type Operation struct {
	Previous, Prefix Prefix
	Bytes            uint64
}

// Report is a receiver's account of a channel: it opened at Base, and has
// since got ReceivedBytes, which end at Received.
type Report struct {
	Channel        Channel
	Revision       uint64
	Base, Received Prefix
	ReceivedBytes  uint64
}

func (r *Report) wellFormed() error {
	switch {
	case r.Channel.Epoch == [16]byte{} || r.Revision == 0:
		return ErrInvalid
	case !r.Received.follows(r.Base):
		return ErrHistory
	case r.Received != r.Base && r.ReceivedBytes == 0:
		return ErrReport
	}
	return nil
}

// Limits bounds a ledger or a queue, in count and in bytes.
type Limits struct {
	Operations int
	Bytes      uint64
}
