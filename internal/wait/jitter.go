package wait

import (
	"math/rand/v2"
	"time"
)

// Jitter returns a pause between half of d and d, so that peers do not retry in step.
func Jitter(d time.Duration) time.Duration { return d/2 + rand.N(d/2) }
