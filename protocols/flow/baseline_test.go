package flow

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// rival sends as TCP does, until stop is set: it adds step bytes to its window in
// each round trip, and backs off only when the queue reaches depth.
func (u *link) rival(step float64, depth time.Duration, stop *atomic.Bool) {
	go func() {
		const segment = 3000
		var receipts []time.Time
		var backedOff time.Time
		for window := 100e3; u.t.Context().Err() == nil && !stop.Load(); time.Sleep(ms) {
			for ; len(receipts) > 0 && receipts[0].Before(time.Now()); receipts = receipts[1:] {
				window += step * segment / window
			}
			if u.forward.queue() > depth && time.Since(backedOff) > 3*depth {
				window, backedOff = max(0.7*window, 2*segment), time.Now()
			}
			for float64(len(receipts)*segment) < window {
				receipts = append(receipts, u.forward.arrival(segment).Add(u.back.delay))
			}
		}
	}()
}

func TestPacerHoldsItsShareBesideADownload(t *testing.T) {
	long(t)
	for name, c := range map[string]struct {
		step         float64
		depth, start time.Duration // the download starts after 5 s
	}{
		"it joins":             {1500, 40 * ms, 0},
		"it joins fast":        {6000, 80 * ms, 0},
		"it was first":         {1500, 80 * ms, 10 * time.Second},
		"it was first, deeply": {6000, 300 * ms, 10 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				u := newLink(t, 20*mbit, 20*ms)
				var stop atomic.Bool
				time.AfterFunc(5*time.Second, func() { u.rival(c.step, c.depth, &stop) })
				time.Sleep(c.start)
				u.fill(&pipeConn{}, nil)
				time.Sleep(20 * time.Second)
				u.expect(15*time.Second, time.Second, 20*mbit/3)
				stop.Store(true)
				time.Sleep(baseMemory * 3 / 2)
				u.expect(2*time.Second, 8*ms, 18*mbit)
			})
		})
	}
}

// Packets that cannot overtake all wait for the slowest, so under load jitter looks like a standing queue.
func TestPacerFillsAPathWhoseDelayRisesUnderLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := newLink(t, 20*mbit, 25*ms)
		var on atomic.Bool
		u.fill(&pipeConn{}, &on)
		time.Sleep(time.Second)
		u.forward.set(20*mbit, 60*ms)
		on.Store(true)
		time.Sleep(2 * time.Second)
		u.expect(2*baseMemory, 20*ms, 17*mbit)
	})
}
