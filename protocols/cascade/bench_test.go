package cascade

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
)

const benchRecord = 256

// benchChain is a writer, a relay and a leaf on loopback TCP, each with a disk.
func benchChain(b *testing.B) (writer, leaf *Log) {
	writer = realWriter(b, Config{Dir: b.TempDir()})
	leaf = realFollower(b, realFollower(b, writer, Config{Dir: b.TempDir()}, nil), Config{Dir: b.TempDir()}, nil)
	mustWait(b, leaf, mustAppend(b, writer, nil))
	return writer, leaf
}

func BenchmarkChainThroughput(b *testing.B) {
	writer, leaf := benchChain(b)
	record := make([]byte, benchRecord)
	var started atomic.Int64
	var appenders sync.WaitGroup
	b.ResetTimer()
	for range 4000 {
		appenders.Go(func() {
			for started.Add(1) <= int64(b.N) {
				if _, err := writer.Append(b.Context(), record); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	appenders.Wait()
	mustWait(b, leaf, mustAppend(b, writer))
	b.StopTimer()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "records/s")
}

func BenchmarkChainLatency(b *testing.B) {
	writer, leaf := benchChain(b)
	record := make([]byte, benchRecord)
	var took []time.Duration
	for b.Loop() {
		start := time.Now()
		mustWait(b, leaf, mustAppend(b, writer, record))
		took = append(took, time.Since(start))
	}
	slices.Sort(took)
	b.ReportMetric(took[len(took)/2].Seconds()*1e3, "p50-ms")
}

// BenchmarkScale shows what does and does not grow with a log. Run it with
// -benchtime 1x. The larger size needs 6 GB of disk, and -short leaves it out.
func BenchmarkScale(b *testing.B) {
	for _, millions := range []int{1, 10} {
		b.Run(fmt.Sprint(millions, "M"), func(b *testing.B) {
			if millions > 1 && testing.Short() {
				b.Skip("needs 6 GB of disk")
			}
			for b.Loop() {
				benchScale(b, millions*1_000_000)
			}
		})
	}
}

func benchScale(b *testing.B, records int) {
	timed := func(unit string, scale time.Duration, f func()) {
		start := time.Now()
		f()
		b.ReportMetric(float64(time.Since(start))/float64(scale), unit)
	}
	l := realWriter(b, Config{Dir: b.TempDir()})
	payloads := slices.Repeat([][]byte{make([]byte, benchRecord)}, 1000)
	var last Bookmark
	timed("append-s", time.Second, func() {
		for range records / len(payloads) {
			last = mustAppend(b, l, payloads...)
		}
	})
	b.ReportMetric(liveHeap(), "heap-MiB")

	require.NoError(b, l.svc.Close())
	timed("restart-ms", time.Millisecond, func() { l = reopen(b, l) })
	timed("middle-ms", time.Millisecond, func() {
		for r, err := range l.Read(b.Context(), last.LSN/2) {
			require.NoError(b, err)
			require.Equal(b, last.LSN/2, r.LSN)
			break
		}
	})
	b.ReportMetric(liveHeap(), "restarted-heap-MiB")

	follower := realFollower(b, l, Config{Dir: b.TempDir()}, nil)
	timed("catch-up-s", time.Second, func() { mustWait(b, follower, last) })
	require.Equal(b, l.Status().Digest, follower.Status().Digest)
	require.NoError(b, follower.svc.Close())
	require.NoError(b, l.svc.Close())
}

// liveHeap includes Pebble's memtables and cache only in a build without cgo.
func liveHeap() float64 { return float64(hosttest.LiveHeap()) / (1 << 20) }
