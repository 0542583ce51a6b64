package broadcast

import (
	"sync/atomic"

	"github.com/foggara/foggara/protocols/broadcast/internal/tally"
	"github.com/foggara/foggara/protocols/flow"
)

// DropReason says why a message was not sent to a target, or may be lost.
type DropReason string

// The reasons counted in [Stats].
const (
	DropNotFound     DropReason = "not_found"     // refused with ErrNotFound
	DropUnverified   DropReason = "unverified"    // refused with ErrUnverified
	DropUnreachable  DropReason = "unreachable"   // refused with ErrUnreachable
	DropQueueFull    DropReason = "queue_full"    // refused with ErrQueueFull
	DropPeeringEnded DropReason = "peering_ended" // counted in a Down event's Lost, or dropped unread by a Listener
	DropNoChannels   DropReason = "no_channels"   // refused with ErrNoChannels; only in ChannelStats
)

// String returns the reason as metrics label it.
func (r DropReason) String() string { return string(r) }

// Stats counts what a Service has done on its lanes. [Service.Validators] has
// the counts of each validator.
type Stats struct {
	// Drops has an entry for every reason.
	Drops map[DropReason]uint64
}

// ChannelStats counts what a Channel has done, with all validators together.
type ChannelStats struct {
	LaneStats
	// Drops has an entry for every reason.
	Drops map[DropReason]uint64
}

// dropPeeringEnded is the place in dropReasons of the one that is no refusal.
const dropPeeringEnded = 0

var dropReasons = [...]struct {
	name DropReason
	err  error
}{
	{DropPeeringEnded, ErrPeeringEnded}, {DropQueueFull, ErrQueueFull}, {DropUnreachable, ErrUnreachable},
	{DropNotFound, ErrNotFound}, {DropUnverified, ErrUnverified}, {DropNoChannels, ErrNoChannels},
}

type drops [len(dropReasons)]atomic.Uint64

// count counts a message that err turns away, and returns err.
func (d *drops) count(err error) error {
	for i := 0; err != nil && i < len(d); i++ {
		if dropReasons[i].err == err { //nolint:errorlint // never wrapped, and this is the hot path
			d[i].Add(1)
		}
	}
	return err
}

func (d *drops) addTo(counts map[DropReason]uint64) {
	for i, reason := range dropReasons {
		counts[reason.name] += d[i].Load()
	}
}

// Stats returns the counts since New.
func (s *Service) Stats() Stats {
	stats := Stats{Drops: map[DropReason]uint64{}}
	for _, lane := range s.channels[:tally.Lanes] {
		lane.drops.addTo(stats.Drops)
	}
	delete(stats.Drops, DropNoChannels)
	return stats
}

// Stats returns the counts since the channel was opened.
func (c *Channel) Stats() ChannelStats {
	s, stats := c.s, ChannelStats{Drops: map[DropReason]uint64{}}
	c.drops.addTo(stats.Drops)
	s.mu.Lock()
	defer s.mu.Unlock()
	stats.addSent(c.sent)
	for _, r := range s.table.Load().remotes {
		stats.addQueue(r.live.Load(), c)
	}
	s.inboxes.mu.Lock()
	defer s.inboxes.mu.Unlock()
	stats.addInbox(flow.InboxStats{Arrived: c.mailbox.former})
	for _, in := range c.mailbox.senders {
		stats.addInbox(in.Stats())
	}
	return stats
}

func (l *LaneStats) addSent(sent flow.Count) {
	l.SentMessages += sent.Items
	l.SentBytes += sent.Bytes
}

// addQueue takes a live peering, or nil.
func (l *LaneStats) addQueue(p *peering, c *Channel) {
	if p == nil || p.carrier.writer(c) == nil {
		return
	}
	out := p.carrier.writer(c).Stats()
	l.addSent(out.Accepted)
	l.QueuedMessages += int(out.Queued.Items)
	l.QueuedBytes += int(out.Queued.Bytes)
}

func (l *LaneStats) addInbox(in flow.InboxStats) {
	l.InboxMessages += int(in.Waiting.Items)
	l.InboxBytes += int(in.Waiting.Bytes)
	l.ReceivedMessages += in.Arrived.Items
	l.ReceivedBytes += in.Arrived.Bytes
}
