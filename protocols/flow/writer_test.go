package flow

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/protocols/flow/internal/pb"
)

func TestItemsOfAnySizeArriveWholeAndInOrder(t *testing.T) {
	for seed := range uint64(12) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			noise := make([]byte, 300<<10)
			_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(noise)
			items := make([][]byte, 300)
			for i := range items {
				size := random.IntN([]int{1, 200, 200, 20_000, 200_000}[random.IntN(5)])
				items[i] = noise[i : i+size]
			}
			wc := WriterConfig{Verified: at(10), Queue: Limits{1 + random.IntN(200), 1 << 20}}
			if seed%2 == 0 {
				wc.Pacer = NewPacer()
			}
			writing, reading := plainPipe()
			w, r := open(t, writing, reading, wc, ReaderConfig{Base: at(10), Buffer: 1 << random.IntN(21)})
			flushed := make(chan error)
			go func() {
				var err error
				for i, item := range items {
					err = errors.Join(err, w.Send(t.Context(), Item{at(uint64(10 + i/2)), item}))
				}
				flushed <- errors.Join(err, w.Flush(t.Context()))
			}()
			for i, want := range items {
				got, err := r.Next(t.Context())
				require.NoError(t, err)
				require.True(t, bytes.Equal(want, got), "seed %d, item %d", seed, i)
				time.Sleep(time.Duration(random.IntN(2)) * ms)
			}
			require.NoError(t, <-flushed)
			require.Equal(t, at(159), w.Sent())
			require.Zero(t, w.Stop())
		})
	}
}

func TestAnIdleStreamAddsNoDelayAndABusyOneCoalesces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		writing, reading := plainPipe()
		w := PrepareWriter(WriterConfig{Pacer: NewPacer(), Queue: Limits{100, 1 << 20}})
		for range 100 {
			require.NoError(t, w.TrySend([]byte("vote")))
		}
		r, err := NewReader(reading, ReaderConfig{MaxItem: 10})
		require.NoError(t, err)
		defer r.Close()
		require.NoError(t, w.Start(writing))
		defer w.Close()
		for range 100 {
			_, err := r.Next(t.Context())
			require.NoError(t, err)
		}
		require.Equal(t, 1, writing.writes)

		began := time.Now()
		require.NoError(t, w.TrySend(nil))
		_, err = r.Next(t.Context())
		require.NoError(t, err)
		require.Equal(t, ms, time.Since(began), "the link's delay alone")

		time.Sleep(2 * receiptDelay)
		require.Zero(t, w.Stop(), "a receipt comes unasked")
		require.Equal(t, 3, reading.writes, "the opening, and one receipt for each frame")
	})
}

func TestAWriterRefusesFalseReports(t *testing.T) {
	opening := signalOf(report(1, 10, 0), 1000)
	for name, c := range map[string]struct {
		signals []*pb.Signal
		want    error
	}{
		"a start with another digest": {[]*pb.Signal{{Epoch: channel.Epoch[:], Revision: 1, Seq: 10}}, ErrHistory},
		"a start with bytes":          {[]*pb.Signal{signalOf(report(1, 10, 5), 0)}, ErrReport},
		"a short epoch":               {[]*pb.Signal{{Epoch: []byte{1}}}, ErrProtocol},
		"beyond what was sent":        {[]*pb.Signal{opening, signalOf(report(2, 11, 30), 0)}, ErrHistory},
		"an old epoch":                {[]*pb.Signal{opening, {Epoch: otherChannel.Epoch[:], Revision: 2}}, ErrChannel},
	} {
		synctest.Test(t, func(t *testing.T) {
			writing, reading := plainPipe()
			for _, signal := range c.signals {
				require.NoError(t, frame.Write(reading, signal))
			}
			w := PrepareWriter(WriterConfig{Verified: at(10)})
			defer w.Close()
			_ = w.Start(writing)
			<-w.Done()
			require.ErrorIs(t, w.Err(), c.want, name)
		})
	}
}

func FuzzWriter(f *testing.F) {
	var seed bytes.Buffer
	_ = frame.Write(&seed, signalOf(Report{Channel: channel, Revision: 1}, 50))
	_ = frame.Write(&seed, signalOf(Report{Channel: channel, Revision: 2, ReceivedBytes: 50}, 500))
	f.Add(seed.Bytes())
	f.Fuzz(func(t *testing.T, wire []byte) {
		synctest.Test(t, func(t *testing.T) {
			writing, reading := plainPipe()
			go func() {
				for i := range wire {
					_, _ = reading.Write(wire[i : i+1])
					time.Sleep(ms)
				}
				time.Sleep(time.Second)
				_ = reading.Reset()
			}()
			w := PrepareWriter(WriterConfig{Pacer: NewPacer()})
			require.NoError(t, w.TrySend(make([]byte, 300)))
			_ = w.Start(writing)
			<-w.Done()
			require.NoError(t, w.Close())
			require.LessOrEqual(t, w.total, w.credit)
			time.Sleep(time.Duration(len(wire))*ms + 2*time.Second)
		})
	})
}

func TestOneQueueAtATimeMayOverdrawAndNotForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg, large := WriterConfig{Budget: NewBudget(1 << 20), Queue: Limits{10, 8 << 20}}, make([]byte, 1<<20)
		stuck := PrepareWriter(cfg)
		require.NoError(t, stuck.TrySend(large))
		time.Sleep(3 * patience)
		require.NoError(t, stuck.Err(), "nobody needs the memory")

		writing, reading := plainPipe()
		w, r := open(t, writing, reading, cfg, ReaderConfig{})
		require.ErrorIs(t, w.TrySend(large), ErrCapacity)
		require.NoError(t, w.TrySend([]byte("a vote fits in the share")))
		began := time.Now()
		require.NoError(t, w.SendWait(t.Context(), large))
		require.LessOrEqual(t, time.Since(began), patience+retryDelay)
		require.ErrorIs(t, stuck.Err(), ErrStalled)
		require.NoError(t, w.Flush(t.Context()))
		require.Greater(t, r.Progress(), uint64(len(large)))
		require.Equal(t, minShare, cfg.Budget.Used(Queues))
	})
}

func TestFlushDoesNotWaitForLaterItems(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		writing, reading := plainPipe()
		w, _ := open(t, writing, reading, WriterConfig{Queue: Limits{10, 1 << 20}}, ReaderConfig{Buffer: 100})
		require.NoError(t, w.TrySend(make([]byte, 50)))
		time.AfterFunc(ms/2, func() { _ = w.TrySend(make([]byte, 500)) })
		require.NoError(t, w.Flush(t.Context()))
		require.EqualValues(t, 1, w.Stop())
	})
}
