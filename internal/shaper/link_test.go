package shaper

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newLink(t testing.TB, cfg Config) *Link {
	l := NewLink(cfg)
	t.Cleanup(l.Close)
	return l
}

// arrival sends one packet and returns how long it took.
func arrival(l *Link, size int) time.Duration {
	start, arrived := time.Now(), make(chan struct{})
	l.sendOrWait(nil, make([]byte, size), func([]byte) { close(arrived) })
	<-arrived
	return time.Since(start)
}

func discard([]byte) {}

func TestLinkHoldsItsRateAndItsQueueBound(t *testing.T) {
	for _, rate := range []int{10e6, 100e6} {
		t.Run(fmt.Sprint(rate), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := newLink(t, Config{Rate: rate, Delay: 20 * time.Millisecond, Queue: 50_000})
				start := time.Now()
				for range rate/8/1250 - 1 {
					require.True(t, l.sendOrWait(nil, make([]byte, 1250), discard))
					require.LessOrEqual(t, l.Stats().Queued, 50_000)
				}
				arrival(l, 1250)
				require.InDelta(t, 1020*time.Millisecond, time.Since(start), float64(tick))
				require.Equal(t, Stats{Delivered: rate / 8}, l.Stats())
			})
		})
	}
}

func TestSmallPacketWaitsBehindTheQueueAndOverflowIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLink(t, Config{Rate: 10e6, Delay: 20 * time.Millisecond, Queue: 125_100})
		require.InDelta(t, 20*time.Millisecond, arrival(l, 100), float64(tick))
		for range 130 {
			l.sendOrDrop(make([]byte, 1250), discard)
		}
		require.Equal(t, 30, l.Stats().Dropped)
		require.InDelta(t, 120*time.Millisecond, arrival(l, 100), float64(2*tick))
	})
}

func TestSetAppliesToWhatIsQueued(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLink(t, Config{Rate: 1e6, Delay: 20 * time.Millisecond, Queue: 1 << 20})
		for range 200 {
			l.sendOrDrop(make([]byte, 1250), discard)
		}
		time.Sleep(time.Second) // half has left
		l.Set(Config{Rate: 10e6, Delay: 50 * time.Millisecond, Queue: 1 << 20})
		require.InDelta(t, 150*time.Millisecond, arrival(l, 0), float64(tick))
	})
}

func TestShorterDelayDoesNotReorder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLink(t, Config{Delay: time.Second})
		l.sendOrDrop([]byte("first"), discard)
		l.Set(Config{Delay: time.Millisecond})
		require.Equal(t, time.Second, arrival(l, 1))
	})
}

func TestCloseReleasesAWaitingSender(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLink(t, Config{Rate: 8})
		l.sendOrDrop(make([]byte, 1000), discard)
		time.AfterFunc(time.Second, l.Close)
		require.False(t, l.sendOrWait(nil, make([]byte, 1000), discard))
	})
}
