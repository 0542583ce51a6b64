package flow

import (
	"math"
	"slices"
	"time"
)

const (
	// A path starts with firstWindow, or with its share of firstWindows, since
	// a broadcast starts all of a node's paths at once. The share is for each
	// firstTrip of its round trip, so that long paths start no slower than short ones.
	firstWindow  = 40 << 10
	firstWindows = 256 << 10
	firstTrip    = 25 * time.Millisecond
	minWindow    = 2 << 10
	maxWindow    = 16 << 20
	minFrame     = 1 << 10
	// frameTime is how long one paced frame may occupy the path.
	frameTime = time.Millisecond
	// undershoot takes the window below the path's capacity after a queue was
	// seen. The queue then empties, which keeps the base round trip true.
	undershoot = 0.95
	// paceGain lets the window, and not the pace, be the limit. While the window
	// doubles, that takes firstPaceGain.
	paceGain      = 1.2
	firstPaceGain = 2
	// gentleShrinks in a row take off only the queue's share. Later ones halve the window.
	gentleShrinks = 2
)

// window finds how many bytes a path can hold without a queue. It grows while
// round trips stay near the base, and when they exceed that by the target it
// shrinks by the queue's share of them. Paths behind one uplink see the same
// queue and shrink together. It has no clock of its own.
type window struct {
	baseline
	size float64
	// full is what the path held when a queue was last seen. Until then it is 0, and the window doubles.
	full float64
	// fullest is the most of that lately. A hiccup lowers full, and the window must not race past the true one.
	fullest float64

	recent  [4]time.Duration // a queue must show in all of them
	samples int

	roundStart time.Time
	roundMax   time.Duration
	roundUsed  int
	suspected  time.Time // since when round trips have shown a queue; zero if they do not
	shrunkAt   time.Time
	lastQueue  time.Duration // what that shrink answered
	streak     streak
}

// streak is shrinks in a row, between which the queue has not gone.
type streak struct {
	shrinks    int
	size, full float64 // before the first
	first      time.Duration
}

// open sizes a window, before its first frame, as one of so many.
func (w *window) open(paths int) {
	if w.size == 0 {
		share := float64(firstWindows/paths) * max(float64(w.base())/float64(firstTrip), 1)
		w.size = min(max(share, minWindow), firstWindow)
	}
}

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
	gain := paceGain
	if w.full == 0 {
		gain = firstPaceGain
	}
	return time.Duration(float64(w.base()) * float64(n) / (w.size * gain))
}

// observe takes the round trip of a frame that left at sent, and brought the bytes on the way
// to flight. used is the bytes that its receipt covered and that had left while the window was in use.
func (w *window) observe(now, sent time.Time, rtt time.Duration, flight, used int) {
	w.remember(now, rtt)
	if w.size == 0 || sent.Before(w.shrunkAt) {
		return // no data has left, or it met a queue that has been answered already
	}
	w.recent[w.samples%len(w.recent)] = rtt
	w.samples++
	steady := slices.Min(w.recent[:min(w.samples, len(w.recent))])

	w.roundMax, w.roundUsed = max(w.roundMax, rtt), w.roundUsed+used
	if !sent.Before(w.roundStart) {
		if float64(w.roundUsed) >= w.size/4 {
			w.endRound(w.roundMax)
		}
		w.roundStart, w.roundMax, w.roundUsed = now, 0, 0
	}
	target := w.target()
	if w.full == 0 {
		// Doubling passes any target within a round, so a wide one costs little, and spares a false stop.
		target = max(target, 2*minTarget, w.base()/4)
	}
	queue := steady - w.base()
	if w.samples == len(w.recent) && w.lastQueue > 0 {
		w.shrank(helped(w.lastQueue, queue))
	}
	switch {
	case queue <= target:
		w.streak, w.suspected = streak{}, time.Time{}
		w.grow(used, steady, queue > target/2)
	case w.samples < len(w.recent):
	case w.suspected.IsZero() && w.full > 0:
		// A pause of either process delays all that is in flight, and leaves no
		// queue. So the window holds until a frame sent from now on meets one too.
		w.suspected = now
	case !sent.Before(w.suspected):
		w.shrink(now, steady, flight)
	}
}

func (w *window) grow(used int, rtt time.Duration, queueing bool) {
	// At the path's capacity this adds a quarter of the target to the queue in each round.
	gain := float64(w.steadyTarget()) / float64(4*rtt)
	switch {
	case w.full == 0:
		gain = 1
	case queueing:
		gain /= 2
	default:
		gain = min(gain+min(hurry(w.size, w.full), hurry(w.size, w.fullest)), 0.5)
	}
	// The fixed part moves paths that share a link toward equal windows.
	const fixed = 256
	w.size = min(w.size+float64(used)*(gain+fixed/w.size), maxWindow)
}

// hurry is growth for a limit that meets no queue though it is far from where the last one began.
func hurry(limit, full float64) float64 {
	if full == 0 {
		return 1
	}
	return max(math.Abs(limit/full-1)-(1-undershoot), 0) / 2
}

func (w *window) shrink(now time.Time, rtt time.Duration, flight int) {
	// The window may have grown since the frame left.
	s, base, size := &w.streak, w.base(), min(w.size, max(float64(flight), w.size/2))
	if s.shrinks == 0 {
		*s = streak{size: w.size, full: w.full, first: rtt}
		w.most[0], w.fullest = max(w.most[0], size), max(w.full, 0.98*w.fullest)
		if w.doubt.retest {
			// This is the test again, and it should be brief.
			w.size = min(w.size, float64(flight))
			s.shrinks, size, w.doubt.retest = gentleShrinks, w.size, false
		}
	}
	w.shrunkAt, w.suspected, w.samples = now, now, 0
	if w.uncured(rtt - base) {
		w.yieldNoMore(now, rtt)
		return
	}
	w.lastQueue, w.full = rtt-base, size*float64(base)/float64(rtt)
	if s.shrinks < gentleShrinks {
		w.size = max(undershoot*w.full, w.size/2, minWindow)
	} else {
		w.size = max(w.size/2, minWindow)
	}
	s.shrinks++
}

// uncured reports whether the streak so far shows that queue is not ours.
func (w *window) uncured(queue time.Duration) bool {
	switch shrinks := w.streak.shrinks; {
	case shrinks > 0 && w.doubt.contested && w.foreign == 0 && w.doubt.vain > 0:
		return true // a known rival needs no long test
	case shrinks <= gentleShrinks:
		return false
	case shrinks <= 2*gentleShrinks && !w.roomy():
		return false // it was too small to halve, so the others behind its uplink get more time
	}
	return !helped(w.lastQueue, queue)
}

// helped reports whether a queue has fallen by a good part.
func helped(before, after time.Duration) bool { return 4*after < 3*before }

// yieldNoMore ends a streak that has not cured its delay, and gives back what it took for that.
func (w *window) yieldNoMore(now time.Time, rtt time.Duration) {
	s := w.streak
	w.excuse(now, rtt)
	ours := 1 - min(float64(rtt)/float64(s.first), 1)
	if w.size, w.full = max(s.size*(1-ours), minWindow), s.size; ours < 0.15 && s.full == 0 {
		w.full = 0
	}
	w.streak, w.suspected, w.roundMax, w.lastQueue = streak{}, time.Time{}, rtt, 0
}
