package flow

import (
	"iter"
	"math"
)

// Sender is the ledger of what one peer has been sent and has not yet
// reported. It holds no payloads, allocates nothing after [Open], and is not
// safe for concurrent use. A call that returns an error changes nothing.
type Sender struct {
	report Report
	limits Limits

	ring        []mark
	head, count int
	last        mark // a copy of the newest, which spares a read of the ring
}

// mark is where an operation ends, in positions and in cumulative bytes.
type mark struct {
	prefix Prefix
	total  uint64
}

// Open starts a ledger from a receiver's opening report. verified is where the
// caller's own history says that the receiver may start; it must never be
// copied from the report.
func Open(report Report, limits Limits, verified Prefix) (*Sender, error) {
	if err := checkOpening(report, verified); err != nil {
		return nil, err
	}
	if limits.Operations <= 0 || limits.Bytes == 0 {
		return nil, ErrInvalid
	}
	return &Sender{report: report, limits: limits, ring: make([]mark, limits.Operations)}, nil
}

// Reopen empties the ledger and moves it to another channel. Sent may move back.
func (s *Sender) Reopen(report Report, verified Prefix) error {
	if report.Channel == s.report.Channel {
		return ErrChannel
	}
	if err := checkOpening(report, verified); err != nil {
		return err
	}
	s.report, s.head, s.count = report, 0, 0
	return nil
}

func checkOpening(report Report, verified Prefix) error {
	if err := report.wellFormed(); err != nil {
		return err
	}
	if report.Received != verified {
		return ErrHistory
	}
	return nil
}

// RecordSend enters all of the operations, or none.
func (s *Sender) RecordSend(channel Channel, operations []Operation) error {
	if channel != s.report.Channel {
		return ErrChannel
	}
	if len(operations) == 0 {
		return ErrInvalid
	}
	start := s.end()
	end := start
	for _, op := range operations {
		if op.Bytes == 0 || op.Bytes > s.limits.Bytes || op.Bytes > math.MaxUint64-end.total {
			return ErrInvalid
		}
		if op.Previous != end.prefix || !op.Prefix.follows(op.Previous) {
			return ErrHistory
		}
		end = mark{op.Prefix, end.total + op.Bytes}
	}
	if free := s.Available(); len(operations) > free.Operations || end.total-start.total > free.Bytes {
		return ErrCapacity
	}
	total := start.total
	for _, op := range operations {
		total += op.Bytes
		*s.at(s.count) = mark{op.Prefix, total}
		s.count++
	}
	s.last = end
	return nil
}

// Observe takes a report and frees the operations that it covers. It returns
// false for a report that is old or repeated.
func (s *Sender) Observe(report Report) (bool, error) {
	last := &s.report
	if report.Channel != last.Channel {
		return false, ErrChannel
	}
	if err := report.wellFormed(); err != nil {
		return false, err
	}
	switch {
	case report.Base != last.Base:
		return false, ErrHistory
	case report.Revision < last.Revision || report == *last:
		return false, nil
	case report.Revision == last.Revision,
		report.Received.Seq < last.Received.Seq,
		report.ReceivedBytes < last.ReceivedBytes:
		return false, ErrReport
	}
	covered, end := 0, s.start()
	for ; covered < s.count && end.total < report.ReceivedBytes; covered++ {
		end = *s.at(covered)
	}
	if end != (mark{report.Received, report.ReceivedBytes}) {
		return false, ErrHistory
	}
	s.head = (s.head + covered) % len(s.ring)
	s.count -= covered
	s.report = report
	return true, nil
}

// Report returns the last accepted report.
func (s *Sender) Report() Report { return s.report }

// Channel returns the current channel.
func (s *Sender) Channel() Channel { return s.report.Channel }

// Sent returns the position after the last recorded operation.
func (s *Sender) Sent() Prefix { return s.end().prefix }

// Received returns the position that the peer last reported.
func (s *Sender) Received() Prefix { return s.report.Received }

// Available returns the room left in the ledger.
func (s *Sender) Available() Limits {
	return Limits{
		Operations: s.limits.Operations - s.count,
		Bytes:      s.limits.Bytes - (s.end().total - s.report.ReceivedBytes),
	}
}

// Outstanding yields the operations that no report has covered, oldest first.
func (s *Sender) Outstanding() iter.Seq[Operation] {
	return func(yield func(Operation) bool) {
		previous := s.start()
		for i := range s.count {
			next := *s.at(i)
			if !yield(Operation{previous.prefix, next.prefix, next.total - previous.total}) {
				return
			}
			previous = next
		}
	}
}

// widen doubles the number of operations, so that a stream pays only for the
// ledger that it uses. No report can cause this.
func (s *Sender) widen() {
	ring := make([]mark, 2*len(s.ring))
	for i := range s.count {
		ring[i] = *s.at(i)
	}
	s.ring, s.head, s.limits.Operations = ring, 0, len(ring)
}

func (s *Sender) at(i int) *mark { return &s.ring[(s.head+i)%len(s.ring)] }

func (s *Sender) start() mark { return mark{s.report.Received, s.report.ReceivedBytes} }

func (s *Sender) end() mark {
	if s.count == 0 {
		return s.start()
	}
	return s.last
}
