package cascade

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/metrics"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/protocols/flow"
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

// liveHeap includes the index's memtables and cache only in a build without cgo.
func liveHeap() float64 { return float64(hosttest.LiveHeap()) / (1 << 20) }

// BenchmarkBusyLogs floods 100 logs from a writer to a follower, each with the
// default budget, and reports the peak of the live heap against both budgets.
// Only a build without cgo has Pebble's memory on the heap. Run it with -benchtime 1x.
func BenchmarkBusyLogs(b *testing.B) {
	const logs, record = 100, 64 << 10
	each := 8 << 20
	if testing.Short() {
		each = 1 << 20
	}
	for name, budget := range map[string]func() *flow.Budget{
		"budget": func() *flow.Budget { return flow.NewBudget(0) }, "unbounded": func() *flow.Budget { return nil },
	} {
		b.Run(name, func(b *testing.B) {
			runtime.GC()
			from, to := hosttest.New(b, flow.Muxer()), hosttest.New(b, flow.Muxer())
			writer, follower := serve(b, from, Config{Dir: b.TempDir(), Budget: budget()}), serve(b, to, Config{Dir: b.TempDir(), Budget: budget()})
			hosttest.Connect(b, to, from)
			var flood errgroup.Group
			for i := range logs {
				cfg := LogConfig{Name: fmt.Sprint("log", i), Writers: []peer.ID{from.ID()}}
				source, err := writer.Open(cfg)
				require.NoError(b, err)
				copied, err := follower.Open(cfg)
				require.NoError(b, err)
				flood.Go(func() (err error) {
					var last Bookmark
					for payload := make([]byte, record); err == nil && int(last.LSN) < each/record; {
						last, err = source.Append(b.Context(), payload)
					}
					return cmp.Or(err, copied.Wait(b.Context(), last))
				})
			}
			// What the last collection found, since forcing one would hold up the flood.
			live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
			done, peak := make(chan error), 0.0
			go func() { done <- flood.Wait() }()
			for running := true; running; peak = max(peak, float64(live[0].Value.Uint64())/(1<<20)) {
				select {
				case err := <-done:
					require.NoError(b, err)
					running = false
				case <-time.After(50 * time.Millisecond):
				}
				metrics.Read(live)
			}
			b.ReportMetric(peak/2, "MiB/node")
			b.ReportMetric(peak/2/(flow.DefaultMemory>>20), "of-budget")
		})
	}
}
