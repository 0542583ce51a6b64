package broadcast

import "sync/atomic"

// DropReason says why a message was not sent to a target, or may be lost.
type DropReason string

// The reasons counted in [Stats].
const (
	DropNotFound     DropReason = "not_found"     // refused with ErrNotFound
	DropUnverified   DropReason = "unverified"    // refused with ErrUnverified
	DropUnreachable  DropReason = "unreachable"   // refused with ErrUnreachable
	DropQueueFull    DropReason = "queue_full"    // refused with ErrQueueFull
	DropPeeringEnded DropReason = "peering_ended" // accepted, and counted in a Down event's Lost
)

// String returns the reason as metrics label it.
func (r DropReason) String() string { return string(r) }

// Stats counts what a Service has done. [Service.Validators] has the counts of
// each validator.
type Stats struct {
	// Drops has an entry for every reason.
	Drops map[DropReason]uint64
}

type drops struct {
	notFound, unverified, unreachable, queueFull, peeringEnded atomic.Uint64
}

// refuse counts a message that err turns away.
func refuse(count *atomic.Uint64, err error) error {
	count.Add(1)
	return err
}

// Stats returns the counts since New.
func (s *Service) Stats() Stats {
	return Stats{Drops: map[DropReason]uint64{
		DropNotFound:     s.drops.notFound.Load(),
		DropUnverified:   s.drops.unverified.Load(),
		DropUnreachable:  s.drops.unreachable.Load(),
		DropQueueFull:    s.drops.queueFull.Load(),
		DropPeeringEnded: s.drops.peeringEnded.Load(),
	}}
}
