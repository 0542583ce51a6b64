package flow

import "time"

const (
	// span is the time over which an uplink's rate and queue are measured.
	span     = 5 * slotTime
	slotTime = 10 * time.Millisecond
	// crowd is how many paths must send in a span for it to say something about the uplink.
	crowd = 4
	// uplinkTarget is the mean queue, over all bytes, that lowers the rate.
	uplinkTarget = 4 * time.Millisecond
	// leastRate is the part of the peak below which a queue cannot be the uplink's.
	leastRate = 0.6
	// rateMemory is how long a rate lasts that nothing has come near.
	rateMemory = time.Minute
)

// uplink holds a node's paths together to the rate that they were seen to share.
// A broadcast is over in a few round trips, too few for each window to find its part,
// but all its receipts together give the rate at once. It has no clock of its own.
type uplink struct {
	rate      float64   // bytes a second; 0 is no limit
	full      float64   // the rate at which a queue was last seen
	peak      float64   // the most that has left in a span
	lasting   float64   // the same, over two spans
	next      time.Time // when the rate allows another frame
	cutAt     time.Time
	lastQueue time.Duration // at that cut, until a span has had none
	usedAt    time.Time

	// slots counts bytes by when they left, since receipts come back over paths of any length.
	slots [64]struct{ number, bytes int64 }

	// The receipts of the current span.
	number int
	began  time.Time
	paths  int
	bytes  float64
	queued float64 // each byte's wait, in seconds
}

// reserve returns when a frame of n bytes may leave.
func (u *uplink) reserve(now time.Time, n int) time.Time {
	if now.Sub(u.usedAt) > rateMemory {
		u.forget(now)
	}
	if u.rate == 0 {
		return now
	}
	if oldest := now.Add(-paceSlack); u.next.Before(oldest) {
		u.next = oldest
	}
	at := u.next
	u.next = at.Add(time.Duration(float64(n) / u.rate * float64(time.Second)))
	return at
}

func (u *uplink) forget(now time.Time) {
	u.rate, u.peak, u.lasting, u.lastQueue, u.usedAt = 0, 0, 0, 0, now
}

// observe takes a receipt for bytes that left at sent and waited for queue.
// seen is its path's note of the last span that it took part in.
func (u *uplink) observe(now, sent time.Time, queue time.Duration, bytes int, seen *int) {
	u.count(sent.Add(queue), bytes)
	if now.Sub(u.began) > span {
		u.endSpan(now)
	}
	if sent.Before(u.cutAt) {
		return
	}
	if *seen != u.number {
		*seen = u.number
		u.paths++
	}
	u.bytes += float64(bytes)
	u.queued += float64(bytes) * min(queue, span).Seconds()
}

func (u *uplink) count(left time.Time, bytes int) {
	number := max(left.UnixNano()/int64(slotTime), 0)
	slot := &u.slots[number%int64(len(u.slots))]
	if slot.number < number {
		slot.number, slot.bytes = number, 0
	}
	if slot.number == number {
		slot.bytes += int64(bytes)
	}
	u.lasting = max(u.lasting, u.carried(number, 2*span))
	if peak := u.carried(number, span); peak > u.peak {
		// The last cut was made without the receipts from far peers.
		if u.rate > 0 && left.Before(u.cutAt) {
			u.rate, u.full = u.rate*peak/u.peak, u.full*peak/u.peak
		}
		u.peak = peak
	}
}

// carried is the rate over the time that ends with a slot.
func (u *uplink) carried(last int64, over time.Duration) float64 {
	var sum int64
	for n := max(last-int64(over/slotTime)+1, 0); n <= last; n++ {
		if slot := u.slots[n%int64(len(u.slots))]; slot.number == n {
			sum += slot.bytes
		}
	}
	return float64(sum) / over.Seconds()
}

func (u *uplink) endSpan(now time.Time) {
	queue := time.Duration(u.queued / max(u.bytes, 1) * float64(time.Second))
	busy := u.bytes >= 0.5*span.Seconds()*min(u.peak, u.limit())
	queued := busy && queue > uplinkTarget && u.paths >= crowd
	switch {
	case !busy:
	case queued && u.lasting < 0.7*u.peak:
		// Bursts that are shorter than a span say nothing of the rate.
	case queued:
		// A queue that is falling is left from before the last cut.
		if u.rate == 0 || u.lastQueue <= uplinkTarget || !helped(u.lastQueue, queue) {
			u.full = min(u.peak, u.limit())
			u.rate = undershoot * u.full
		}
		u.cutAt, u.usedAt, u.lastQueue = now, now, queue
		u.next = now.Add(max(u.next.Sub(now), 0) + queue) // the pause empties it
		if u.rate < leastRate*u.peak {
			u.forget(now)
		}
	case u.rate > 0:
		u.rate *= 1 + min(0.01+hurry(min(u.rate, u.peak), u.full), 0.5)
		if u.usedAt, u.lastQueue = now, 0; u.rate > 2*u.peak {
			u.rate = 0
		}
	}
	u.number, u.began, u.paths, u.bytes, u.queued = u.number+1, now, 0, 0, 0
}

func (u *uplink) limit() float64 {
	if u.rate == 0 {
		return (u.peak + u.lasting) / 2 // frames arrive in lumps, so the peak alone is too high
	}
	return u.rate
}
