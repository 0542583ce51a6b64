package flow

import (
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/stretchr/testify/require"
)

const (
	mbit = 1e6
	ms   = time.Millisecond
)

// link is what paced streams try to fill.
type link struct {
	t             *testing.T
	forward, back *fifo
	pacer         *Pacer
	readers       []*Reader
	weight        int // of the next stream
}

func newLink(t *testing.T, rate float64, delay time.Duration) *link {
	return &link{t: t, forward: &fifo{rate: rate, delay: delay}, back: &fifo{delay: delay}, pacer: NewPacer()}
}

// long marks a simulation of the control loop that takes the same locks as the short ones.
func long(t *testing.T) {
	if testing.Short() {
		t.Skip("a long simulation")
	}
}

var filler = make([]byte, 256<<10)

// stream starts a paced stream whose items are all taken.
func (u *link) stream(conn network.Conn) *Writer {
	writing, reading := newPipe(conn, u.forward, u.back)
	w, r := open(u.t, writing, reading, WriterConfig{Pacer: u.pacer, Weight: u.weight, Queue: Limits{16, 8 << 20}}, ReaderConfig{})
	r.Note(nil) // it crosses the frame that times the path, and must not pass for its receipt
	u.readers = append(u.readers, r)
	go func() {
		for err := error(nil); err == nil; {
			_, err = r.Next(u.t.Context())
		}
	}()
	return w
}

// fill starts a stream that sends for ever, or while on is set.
func (u *link) fill(conn network.Conn, on *atomic.Bool) {
	w := u.stream(conn)
	go func() {
		for u.t.Context().Err() == nil {
			if on != nil && !on.Load() {
				time.Sleep(20 * ms)
			} else if w.Send(u.t.Context(), Item{Data: filler}) != nil {
				return
			}
		}
	}()
}

// watch returns the 99th percentile of a vote's wait, and each stream's bit/s.
func (u *link) watch(period time.Duration) (p99 time.Duration, rates []float64, total float64) {
	var before []uint64
	for _, r := range u.readers {
		before = append(before, r.Progress())
	}
	var waits []time.Duration
	for range period / (5 * ms) {
		time.Sleep(5 * ms)
		waits = append(waits, u.forward.queue())
	}
	for i, r := range u.readers {
		rates = append(rates, float64(r.Progress()-before[i])*8/period.Seconds())
		total += rates[i]
	}
	slices.Sort(waits)
	return waits[len(waits)*99/100], rates, total
}

func (u *link) expect(period, wait time.Duration, rate float64) []float64 {
	u.t.Helper()
	p99, rates, total := u.watch(period)
	u.t.Logf("p99 queue %v at %.1f Mbit/s", p99, total/mbit)
	require.LessOrEqual(u.t, p99, wait)
	require.GreaterOrEqual(u.t, total, rate)
	return rates
}

func TestPacerFillsALinkWithoutAQueue(t *testing.T) {
	for name, c := range map[string]struct {
		rate        float64
		delay, wait time.Duration
		peers       int
	}{
		"100 Mbit":          {100 * mbit, 20 * ms, 6 * ms, 1},
		"10 Mbit":           {10 * mbit, 20 * ms, 6 * ms, 1},
		"1 Mbit":            {1 * mbit, 20 * ms, 50 * ms, 1},
		"far":               {100 * mbit, 100 * ms, 50 * ms, 1},
		"near":              {100 * mbit, ms / 5, 16 * ms, 1},
		"8 peers, 1 uplink": {100 * mbit, 20 * ms, 8 * ms, 8},
		"60 peers":          {30 * mbit, 20 * ms, 12 * ms, 60},
	} {
		t.Run(name, func(t *testing.T) {
			if c.rate > 30*mbit {
				long(t)
			}
			synctest.Test(t, func(t *testing.T) {
				u := newLink(t, c.rate, c.delay)
				var on atomic.Bool
				for range c.peers {
					u.fill(&pipeConn{}, &on)
				}
				time.Sleep(200 * ms)
				on.Store(true)
				time.Sleep(3 * time.Second)
				u.expect(5*time.Second, c.wait, 0.9*c.rate)
			})
		})
	}
}

// A controller that keeps a standing queue mistakes it for the path, a little more each time.
func TestPacerQueueDoesNotCreep(t *testing.T) {
	long(t)
	synctest.Test(t, func(t *testing.T) {
		u := newLink(t, 20*mbit, 20*ms)
		for range 4 {
			u.fill(&pipeConn{}, nil)
			time.Sleep(time.Second)
		}
		time.Sleep(6 * baseMemory)
		rates := u.expect(5*time.Second, 20*ms, 18*mbit)
		require.Greater(t, slices.Min(rates), slices.Max(rates)/3, "late peers get their share")
	})
}

func TestPacerFollowsThePath(t *testing.T) {
	long(t)
	synctest.Test(t, func(t *testing.T) {
		u := newLink(t, 50*mbit, 20*ms)
		u.fill(&pipeConn{}, nil)
		time.Sleep(2 * time.Second)
		for _, step := range []struct {
			rate        float64
			delay, wait time.Duration
		}{{5 * mbit, 20 * ms, 25 * ms}, {50 * mbit, 20 * ms, 16 * ms}, {50 * mbit, 70 * ms, 35 * ms}, {50 * mbit, 10 * ms, 16 * ms}} {
			u.forward.set(step.rate, step.delay)
			u.back.set(0, step.delay)
			time.Sleep(5 * time.Second)
			u.expect(3*time.Second, step.wait, 0.85*step.rate)
		}
	})
}

func TestPacerIsNotStarvedByJitter(t *testing.T) {
	long(t)
	synctest.Test(t, func(t *testing.T) {
		u, random := newLink(t, 50*mbit, 20*ms), rand.New(rand.NewPCG(1, 1))
		u.forward.jitter = func() time.Duration { return time.Duration(random.Int64N(int64(30 * ms))) }
		u.fill(&pipeConn{}, nil)
		time.Sleep(3 * time.Second)
		u.expect(20*time.Second, 60*ms, 25*mbit)
	})
}

// A garbage collection or a busy hypervisor delays many receipts at once.
func TestPacerDoesNotTakeAPauseForAQueue(t *testing.T) {
	long(t)
	for _, pause := range []time.Duration{15 * ms, 30 * ms} {
		synctest.Test(t, func(t *testing.T) {
			u := newLink(t, 100*mbit, 20*ms)
			u.forward.period, u.forward.pause = 500*ms, pause
			u.back.period, u.back.pause = 500*ms, pause
			u.fill(&pipeConn{}, nil)
			time.Sleep(3 * time.Second)
			u.expect(5*time.Second, 16*ms, 90*mbit)
		})
	}
}

func TestPacerSpreadsABurstAfterSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := newLink(t, 50*mbit, 50*ms)
		var on atomic.Bool
		on.Store(true)
		u.fill(&pipeConn{}, &on)
		time.Sleep(3 * time.Second)
		on.Store(false)
		time.Sleep(3 * time.Second)
		on.Store(true)
		u.expect(time.Second, 40*ms, 35*mbit)
	})
}

func TestStreamsOfOneConnectionTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u, conn := newLink(t, 50*mbit, 20*ms), &pipeConn{}
		t.Cleanup(func() { require.Empty(t, u.pacer.paths, "a path ends with its last stream") })
		for range 3 {
			u.fill(conn, nil)
			time.Sleep(time.Second)
		}
		rates := u.expect(2*time.Second, 16*ms, 45*mbit)
		require.InEpsilon(t, slices.Max(rates), slices.Min(rates), 0.2)
	})
}

func TestStreamsShareAConnectionByWeight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u, conn := newLink(t, 50*mbit, 20*ms), &pipeConn{}
		for _, u.weight = range []int{0, 3, 10} {
			u.fill(conn, nil)
		}
		time.Sleep(2 * time.Second)
		rates := u.expect(2*time.Second, 16*ms, 45*mbit)
		require.InEpsilon(t, 3, rates[1]/rates[0], 0.1)
		require.InEpsilon(t, 10, rates[2]/rates[0], 0.1)
	})
}
