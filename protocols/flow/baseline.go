package flow

import "time"

const (
	// minTarget keeps a scheduler's hiccups from looking like a queue.
	minTarget = 3 * time.Millisecond
	// maxJitterTarget bounds the queue that an unsteady path is allowed, unless its round trip is longer.
	maxJitterTarget = 30 * time.Millisecond
	// baseMemory is how long the shortest round trip is remembered. Under another
	// sender's queue it cannot be measured again, so while that is in doubt it lasts for doubtMemory.
	baseMemory  = 10 * time.Second
	doubtMemory = time.Minute
	// vainShrinks in a row show a rival, and calmRounds without a queue that it has gone.
	vainShrinks = 3
	calmRounds  = 8
)

// baseline knows how much of a path's round trip is not a queue of ours.
type baseline struct {
	shortest [2]time.Duration // in this half of the memory and the one before
	most     [2]float64       // the largest window that met a queue, in the same halves
	rotated  time.Time
	previous time.Duration
	jitter   time.Duration // the mean change from one round trip to the next
	changes  time.Duration // how many that is the mean of

	// foreign is a round trip that shrinking did not cure: a longer route, jitter,
	// or somebody else's queue. It counts as the base until it is tested again.
	foreign  time.Duration
	retestAt time.Time
	doubt    doubt
}

// doubt is what is known of foreign delay until it goes, or proves to be the route's.
type doubt struct {
	found time.Duration // the latest finding; 0 without doubt
	// contested says that it is the queue of a sender that waits for loss. That takes
	// whatever the window frees, so yielding helps no vote.
	contested  bool
	retest     bool // the next shrink looks for that sender again
	vain, calm int
}

// base is the round trip without a queue of ours, or 0 before any sample.
func (b *baseline) base() time.Duration { return max(b.least(), b.foreign) }

func (b *baseline) least() time.Duration { return min(b.shortest[0], b.shortest[1]) }

// tolerance is the delay above base that is no queue on any path.
func tolerance(base time.Duration) time.Duration { return max(minTarget, base/12) }

// steadyTarget is the queueing delay that a path without jitter is allowed. On a
// contested one it is so much that the transport's congestion control sets the share.
func (b *baseline) steadyTarget() time.Duration {
	if b.doubt.contested && b.foreign > 0 {
		return 2 * b.foreign
	}
	return max(tolerance(b.base()), (b.foreign-b.least())/4)
}

// target is the queueing delay at which the window shrinks. A queue changes
// slowly, so round trips that jump about are allowed more.
func (b *baseline) target() time.Duration {
	return max(b.steadyTarget(), min(8*b.jitter, max(maxJitterTarget, b.least())))
}

func (b *baseline) remember(now time.Time, rtt time.Duration) {
	memory := baseMemory
	if b.doubt.found > 0 {
		memory = doubtMemory
	}
	switch {
	case b.rotated.IsZero():
		b.shortest, b.rotated = [2]time.Duration{rtt, rtt}, now
	case now.Sub(b.rotated) > memory/2:
		b.shortest, b.most, b.rotated = [2]time.Duration{rtt, b.shortest[0]}, [2]float64{0, b.most[0]}, now
	default:
		b.shortest[0] = min(b.shortest[0], rtt)
	}
	if b.previous > 0 {
		// Only falls count, and twice, since a queue that is building has none.
		b.changes = min(b.changes+1, 64)
		b.jitter += (2*max(b.previous-rtt, 0) - b.jitter) / b.changes
	}
	b.previous = rtt
	if b.foreign > 0 && now.After(b.retestAt) {
		b.foreign, b.doubt.retest = 0, b.doubt.contested
	}
}

// excuse takes rtt for the base. The test is repeated at a round time of day, so that
// paths which take each other's queue for a stranger's back off together, and see it go.
func (b *baseline) excuse(now time.Time, rtt time.Duration) {
	if b.foreign == 0 && (rtt-b.doubt.found).Abs() < minTarget/3 {
		// A rival's queue does not stand still, so this is the path's own.
		b.shortest, b.doubt = [2]time.Duration{rtt, rtt}, doubt{}
		return
	}
	b.doubt = doubt{found: rtt, contested: b.doubt.contested || b.foreign > 0 && b.roomy()}
	b.foreign, b.retestAt = rtt, now.Add(baseMemory*5/4).Truncate(baseMemory)
}

// roomy rules out one of many small windows, which can keep a queue that none of them can shrink.
func (b *baseline) roomy() bool { return max(b.most[0], b.most[1]) > 8*minWindow }

// shrank takes whether a shrink has taken off a good part of the queue. Over jitter or a
// longer route it does, and beside a rival it soon does not.
func (b *baseline) shrank(helped bool) {
	d := &b.doubt
	if d.vain++; helped || d.found == 0 {
		d.vain = 0
	}
	d.contested = d.contested || d.vain >= vainShrinks && b.roomy()
}

// endRound takes the longest round trip of a round that used the window.
func (b *baseline) endRound(longest time.Duration) {
	if b.foreign = min(b.foreign, longest); longest-b.least() <= tolerance(b.least()) {
		if b.foreign, b.doubt.calm = 0, b.doubt.calm+1; b.doubt.calm >= calmRounds {
			b.doubt = doubt{}
		}
	}
}
