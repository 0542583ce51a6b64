package flow

import (
	"slices"
	"time"
)

const (
	// A path starts with firstWindow, or with its share of firstWindows, since
	// a broadcast starts all of a node's paths at once. The share is for each
	// firstTrip of its round trip, so that long paths start no slower than short ones.
	firstWindow  = 32 << 10
	firstWindows = 256 << 10
	firstTrip    = 25 * time.Millisecond
	minWindow    = 2 << 10
	maxWindow    = 16 << 20
	minFrame     = 1 << 10
	// frameTime is how long one paced frame may occupy the path.
	frameTime = 2 * time.Millisecond
	// minTarget keeps a scheduler's hiccups from looking like a queue.
	minTarget = 6 * time.Millisecond
	// maxJitterTarget bounds the queue that an unsteady path is allowed.
	maxJitterTarget = 30 * time.Millisecond
	// baseMemory is how long the shortest round trip is remembered.
	baseMemory = 10 * time.Second
	// undershoot takes the window below the path's capacity after a queue was
	// seen. The queue then empties, which keeps the base round trip true.
	undershoot = 0.93
	// paceGain lets the window, and not the pace, be the limit.
	paceGain = 1.2
)

// window finds how many bytes a path can hold without a queue. It grows while
// round trips stay near the shortest one, and when they exceed that by the
// target it shrinks by the queue's share of them. Paths behind one uplink see
// the same queue and shrink together. It has no clock of its own.
type window struct {
	size float64

	shortest [2]time.Duration // in this half of baseMemory and the one before
	rotated  time.Time
	recent   [4]time.Duration // a queue must show in all of them
	samples  int
	previous time.Duration
	jitter   time.Duration // the mean change from one round trip to the next

	roundStart time.Time
	roundMax   time.Duration
	calm       int       // rounds in a row that filled the window and met no queue
	settled    bool      // a queue has been seen, so the window no longer doubles
	suspected  time.Time // since when round trips have shown a queue; zero if they do not
	shrunkAt   time.Time

	// Delay that shrinking does not cure is not ours: a longer route, or
	// somebody else's queue. Until foreignUntil, it counts as the base.
	streak       int
	streakSize   float64
	streakRTT    time.Duration
	foreign      time.Duration
	foreignUntil time.Time
}

// open sizes a window, before its first frame, as one of so many.
func (w *window) open(paths int) {
	if w.size == 0 {
		share := float64(firstWindows/paths) * max(float64(w.base())/float64(firstTrip), 1)
		w.size = min(max(share, minWindow), firstWindow)
	}
}

// base is the round trip without a queue of ours, or 0 before any sample.
func (w *window) base() time.Duration {
	return max(min(w.shortest[0], w.shortest[1]), w.foreign)
}

// target is the queueing delay at which the window shrinks. A queue changes
// slowly, so round trips that jump about are allowed more.
func (w *window) target() time.Duration {
	return max(w.steadyTarget(), min(8*w.jitter, maxJitterTarget))
}

func (w *window) steadyTarget() time.Duration { return max(minTarget, w.base()/8) }

// frame is the size of the next frame. Only a small window takes it below least.
func (w *window) frame(least int) int {
	size := w.size / 4
	if base := w.base(); base > 0 {
		size = min(size, max(w.size*float64(frameTime)/float64(base), float64(least)))
	}
	return int(min(max(size, minFrame), maxData))
}

// spacing is the time that n bytes take at the window's pace.
func (w *window) spacing(n int) time.Duration {
	return time.Duration(float64(w.base()) * float64(n) / (w.size * paceGain))
}

// observe takes the round trip of a frame that left at sent. used is the bytes
// that its receipt covered and that had left while the window was in use.
func (w *window) observe(now, sent time.Time, rtt time.Duration, used int) {
	w.remember(now, rtt)
	if w.size == 0 || sent.Before(w.shrunkAt) {
		return // no data has left, or it met a queue that has been answered already
	}
	w.recent[w.samples%len(w.recent)] = rtt
	w.samples++
	steady := slices.Min(w.recent[:min(w.samples, len(w.recent))])
	queue, target := steady-w.base(), w.target()

	w.roundMax = max(w.roundMax, rtt)
	if !sent.Before(w.roundStart) {
		w.foreign = min(w.foreign, w.roundMax)
		w.roundStart, w.roundMax = now, 0
		if used > 0 {
			w.calm++
		}
	}
	if queue > target/2 {
		w.calm = 0
	}
	switch {
	case queue <= target:
		w.streak, w.suspected = 0, time.Time{}
		w.grow(used, steady)
	case w.samples < len(w.recent):
	case w.suspected.IsZero() && w.settled:
		// A pause of either process delays all that is in flight, and leaves no
		// queue. So the window holds until a frame sent from now on meets one too.
		w.suspected = now
	case !sent.Before(w.suspected):
		w.shrink(now, steady)
	}
}

func (w *window) remember(now time.Time, rtt time.Duration) {
	switch {
	case w.rotated.IsZero():
		w.shortest, w.rotated = [2]time.Duration{rtt, rtt}, now
	case now.Sub(w.rotated) > baseMemory/2:
		w.shortest, w.rotated = [2]time.Duration{rtt, w.shortest[0]}, now
	default:
		w.shortest[0] = min(w.shortest[0], rtt)
	}
	if w.previous > 0 {
		w.jitter += ((rtt - w.previous).Abs() - w.jitter) / 64
	}
	w.previous = rtt
	if now.After(w.foreignUntil) {
		w.foreign = 0
	}
}

func (w *window) grow(used int, rtt time.Duration) {
	// At the path's capacity this adds a quarter of the target to the queue in
	// each round. When no queue shows for long, the capacity is far above.
	const patience = 5
	gain := float64(w.steadyTarget()) / float64(4*rtt)
	if w.calm > patience {
		gain *= float64(int(1) << min(w.calm-patience, 8))
	}
	gain = min(gain, 0.5)
	if !w.settled && w.calm > 0 {
		gain = 1
	}
	// The fixed part moves paths that share a link toward equal windows.
	const fixed = 256
	w.size = min(w.size+float64(used)*(gain+fixed/w.size), maxWindow)
}

func (w *window) shrink(now time.Time, rtt time.Duration) {
	if w.streak == 0 || rtt < w.streakRTT-w.target()/2 {
		w.streak, w.streakSize = 0, w.size
	}
	w.streak++
	w.streakRTT = rtt
	w.shrunkAt, w.suspected, w.samples = now, now, 0
	if w.streak > 3 && w.size <= max(w.streakSize/4, minWindow) {
		w.foreign, w.foreignUntil = rtt, now.Add(baseMemory)
		w.streak, w.roundMax = 0, rtt
		return
	}
	w.size = max(w.size*max(undershoot*float64(w.base())/float64(rtt), 0.5), minWindow)
	w.settled = true
}
