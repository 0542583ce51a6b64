package flow

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/wait"
)

// broadcast sends size bytes to each of 20 peers, about twice a second.
func (u *link) broadcast(size int) {
	var writers []*Writer
	for range 20 {
		writers = append(writers, u.stream(&pipeConn{}))
	}
	go func() {
		for wait.Sleep(u.t.Context(), 450*ms) {
			for _, w := range writers {
				_ = w.TrySend(filler[:size]) // the tests' rates show that it was taken
			}
		}
	}()
}

func TestBroadcastsBuildNoQueueOnceTheUplinkIsKnown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := newLink(t, 50*mbit, 25*ms)
		u.broadcast(50_000)
		time.Sleep(2 * time.Second)
		u.expect(5*time.Second, 8*ms, 15*mbit)
	})
}

func TestAShortBurstIsNotTakenForTheUplinksRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := newLink(t, 50*mbit, 25*ms)
		u.broadcast(8000)
		u.expect(5*time.Second, 30*ms, 2*mbit)
		u.pacer.uplinkMu.Lock()
		defer u.pacer.uplinkMu.Unlock()
		require.Zero(t, u.pacer.uplink.rate)
	})
}

func TestNearPeersAloneDoNotSetTheUplinksRate(t *testing.T) {
	var u uplink
	start, seen := time.Unix(1e9, 0), make([]int, 2*crowd)
	// Each millisecond's bytes go to one near and one far peer.
	for i := range 500 {
		now := start.Add(time.Duration(i) * ms)
		for far, base := range []time.Duration{20 * ms, 300 * ms} {
			if sent := now.Add(-base - 10*ms); !sent.Before(start) && sent.Sub(start) < 150*ms {
				u.observe(now, sent, 10*ms, 5000, &seen[far*crowd+i%crowd])
			}
		}
	}
	require.InEpsilon(t, 10e6, u.rate, 0.15)
}

func TestSlowPeersDoNotHoldBackAFastOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := newLink(t, 0, 20*ms)
		for range 2 * crowd {
			u.forward = &fifo{rate: 1 * mbit, delay: 20 * ms}
			u.fill(&pipeConn{}, nil)
		}
		time.Sleep(5 * time.Second)
		u.forward = &fifo{rate: 50 * mbit, delay: 20 * ms}
		u.fill(&pipeConn{}, nil)
		time.Sleep(3 * time.Second)
		u.expect(2*time.Second, 8*ms, 50*mbit)
	})
}

// Whatever the receipts say, a frame gets its turn, and the rate stays near what has been carried.
func TestUplinkRateIsBoundedByItsPeak(t *testing.T) {
	long(t)
	for seed := range uint64(50) {
		random, now := rand.New(rand.NewPCG(seed, 0)), time.Unix(1e9, 0)
		var u uplink
		seen, limited := make([]int, 2*crowd), 0
		for range 5000 {
			now = now.Add(time.Duration(random.Int64N(int64(ms))))
			queue := time.Duration(random.Int64N(int64(3*uplinkTarget))) * time.Duration(now.UnixMilli()/300%2)
			u.observe(now, now.Add(-20*ms-queue), queue, 1+random.IntN(8<<10), &seen[random.IntN(len(seen))])
			if u.rate > 0 {
				limited++
				require.GreaterOrEqual(t, u.rate, leastRate/2*u.peak, "seed %d", seed)
				require.LessOrEqual(t, u.rate, 2*u.peak, "seed %d", seed)
			}
			require.Less(t, u.reserve(now, 1).Sub(now), 2*span, "seed %d", seed)
		}
		require.Positive(t, limited, "seed %d", seed)
		now = now.Add(2 * rateMemory)
		require.Equal(t, now, u.reserve(now, maxData))
	}
}
