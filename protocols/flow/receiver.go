package flow

import "math"

// Receiver checks that operations arrive without a gap, and produces the
// reports for a [Sender]. It is not safe for concurrent use.
type Receiver struct {
	report Report
}

// NewReceiver starts at base. The channel's epoch must be random and new.
func NewReceiver(channel Channel, base Prefix) (*Receiver, error) {
	report := Report{Channel: channel, Revision: 1, Base: base, Received: base}
	if err := report.wellFormed(); err != nil {
		return nil, err
	}
	return &Receiver{report}, nil
}

// Record enters the next operation. An error changes nothing.
func (r *Receiver) Record(op Operation) error {
	if op.Bytes == 0 || op.Bytes > math.MaxUint64-r.report.ReceivedBytes {
		return ErrInvalid
	}
	if op.Previous != r.report.Received || !op.Prefix.follows(op.Previous) {
		return ErrHistory
	}
	r.report.Revision++
	r.report.Received = op.Prefix
	r.report.ReceivedBytes += op.Bytes
	return nil
}

// Report covers everything recorded so far.
func (r *Receiver) Report() Report { return r.report }
