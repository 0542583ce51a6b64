package flow

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A reader chooses the round trips. None may stop the window, and a clean path must win it back.
func TestWindowRecoversFromAnyRoundTrips(t *testing.T) {
	const rate, base = 2e6, 40 * ms // bytes a second
	for seed := range uint64(30) {
		random, now := rand.New(rand.NewPCG(seed, 0)), time.Unix(1e9, 0)
		var w window
		w.open(1 + random.IntN(200))
		receipt := func(rtt time.Duration) {
			now = now.Add(rtt / 8)
			w.observe(now, now.Add(-rtt), rtt, int(w.size), int(w.size)/8)
			if w.size < minWindow || w.size > maxWindow || w.spacing(w.frame(0)) < 0 {
				t.Fatalf("seed %d: %+v", seed, w)
			}
		}
		for range 40 {
			floor, spread := time.Duration(1+random.Int64N(int64(300*ms))), 1+random.Int64N(int64(100*ms))
			for range random.IntN(200) {
				receipt(floor + time.Duration(random.Int64N(spread)))
			}
		}
		for end := now.Add(3 * doubtMemory); now.Before(end); {
			receipt(max(base, time.Duration(w.size/rate*float64(time.Second))))
		}
		require.InEpsilon(t, rate*base.Seconds(), w.size, 0.25, "seed %d", seed)
	}
}
