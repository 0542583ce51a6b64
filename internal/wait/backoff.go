package wait

import (
	"math/rand/v2"
	"time"
)

// Jitter returns a pause between half of d and d, so that peers do not retry in step.
func Jitter(d time.Duration) time.Duration { return d/2 + rand.N(d/2+1) }

// Around is Jitter for a period: it returns d on average, give or take a quarter.
func Around(d time.Duration) time.Duration { return d/4 + Jitter(d) }

// Backoff is the pause before another try. The zero value has seen no failure.
type Backoff struct{ pause time.Duration }

// Next returns a pause with jitter: first after a Reset, then doubling up to most.
func (b *Backoff) Next(first, most time.Duration) time.Duration {
	b.pause = min(max(2*b.pause, first), most)
	return Jitter(b.pause)
}

// Reset forgets the failures.
func (b *Backoff) Reset() { b.pause = 0 }
