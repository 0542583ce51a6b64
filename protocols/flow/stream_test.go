package flow

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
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

func TestASlowConsumerPushesBackWhileNotesPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		notes := make(chan string, 2)
		onNote := func(note []byte) error { notes <- string(note); return nil }
		writing, reading := plainPipe()
		w, r := open(t, writing, reading, WriterConfig{Queue: Limits{10, 1 << 20}, OnNote: onNote}, ReaderConfig{Buffer: 1000, OnNote: onNote})
		accepted := 0
		for ; w.TrySend(make([]byte, 99)) == nil; accepted++ {
			time.Sleep(10 * ms)
		}
		require.ErrorIs(t, w.TrySend(nil), ErrCapacity)
		require.Equal(t, 20, accepted, "ten in the inbox and ten in the queue")
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		require.ErrorIs(t, w.Flush(ctx), context.DeadlineExceeded)

		w.Note([]byte("down"))
		require.Equal(t, "down", <-notes)
		r.Note(nil)
		require.Empty(t, <-notes)

		for range accepted {
			_, err := r.Next(t.Context())
			require.NoError(t, err)
		}
		require.NoError(t, w.Flush(t.Context()))
	})
}

func TestAnInboxKeepsWholeItemsAcrossStreams(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inbox := NewInbox(40_000, nil)
		writing, reading := plainPipe()
		w, r := open(t, writing, reading, WriterConfig{Queue: Limits{10, 1 << 20}}, ReaderConfig{Inbox: inbox, Tag: 1})
		require.NoError(t, w.TrySend(make([]byte, 20_000)))
		require.NoError(t, w.TrySend(make([]byte, 30_000)))
		time.Sleep(time.Second)
		require.NoError(t, r.Close())
		<-w.Done()
		require.EqualValues(t, 1, w.Stop())
		require.Error(t, w.Flush(t.Context()))

		writing, reading = plainPipe()
		w, r = open(t, writing, reading, WriterConfig{}, ReaderConfig{Inbox: inbox, Tag: 2})
		require.NoError(t, w.TrySend(bytes.Repeat([]byte{7}, 25_000)))
		time.Sleep(time.Second)
		require.EqualValues(t, 40_000-20_003, r.Progress(), "a new stream gains no room")

		item, tag, waited := inbox.Take(nil)
		require.Equal(t, []int{20_000, 1, 1}, []int{len(item), int(tag), waited})
		time.Sleep(time.Second)
		item, tag, _ = inbox.Take(nil)
		require.Equal(t, []int{25_000, 2}, []int{bytes.Count(item, []byte{7}), int(tag)})
	})
}

func TestAReaderNeedsALimitForItems(t *testing.T) {
	for _, limit := range []int{0, -1} {
		synctest.Test(t, func(t *testing.T) {
			_, reading := plainPipe()
			_, err := NewReader(reading, ReaderConfig{MaxItem: limit})
			require.ErrorIs(t, err, ErrInvalid)
			require.ErrorContains(t, err, "MaxItem")
		})
	}
}

func rawFrame(flags byte, rest ...byte) []byte {
	return append(append(binary.AppendUvarint(nil, uint64(1+len(rest))), flags), rest...)
}

func TestAReaderEndsAStreamThatBreaksTheRules(t *testing.T) {
	for name, c := range map[string]struct {
		wire []byte
		want error
	}{
		"a huge frame":     {binary.AppendUvarint(nil, 1<<40), ErrProtocol},
		"an empty frame":   {[]byte{0}, ErrProtocol},
		"unknown flags":    {rawFrame(0x80), ErrProtocol},
		"a huge item":      {rawFrame(0, 0xff, 0xff, 0x7f), ErrProtocol},
		"a split length":   {rawFrame(0, 0x80), ErrProtocol},
		"beyond credit":    {rawFrame(0, make([]byte, 101)...), ErrProtocol},
		"a huge note":      {rawFrame(flagNote, make([]byte, MaxNoteSize+1)...), ErrProtocol},
		"a short digest":   {rawFrame(flagDigest, 1), ErrProtocol},
		"a rewrite":        {rawFrame(flagDigest, bytes.Repeat([]byte{1}, 34)...), ErrHistory},
		"an empty advance": {rawFrame(flagAdvance, 1), ErrInvalid},
	} {
		synctest.Test(t, func(t *testing.T) {
			writing, reading := plainPipe()
			r, err := NewReader(reading, ReaderConfig{MaxItem: 1000, Buffer: 100})
			require.NoError(t, err)
			defer r.Close()
			_, _ = writing.Write(c.wire)
			_, err = r.Next(t.Context())
			require.ErrorIs(t, err, c.want, name)
			_, err = writing.Read(make([]byte, 1000))
			if err == nil {
				_, err = writing.Read(make([]byte, 1))
			}
			require.ErrorIs(t, err, network.ErrReset, name)
		})
	}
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

func FuzzReader(f *testing.F) {
	f.Add(rawFrame(flagAdvance|flagAsk, 2, 1, 'a', 0))
	f.Add(append(rawFrame(0, 3, 'a'), rawFrame(flagAdvance, 1, 'b', 'c')...))
	f.Add(rawFrame(flagNote, 'n'))
	f.Fuzz(func(t *testing.T, wire []byte) {
		synctest.Test(t, func(t *testing.T) {
			writing, reading := plainPipe()
			r, err := NewReader(reading, ReaderConfig{MaxItem: 100, Buffer: 200})
			require.NoError(t, err)
			_, _ = writing.Write(append([]byte{1, 0}, wire...))
			time.Sleep(time.Second)
			require.NoError(t, r.Close())
			held := 0
			for item, ok := r.TryNext(); ok; item, ok = r.TryNext() {
				require.LessOrEqual(t, len(item), 100)
				held += 1 + len(item)
			}
			require.LessOrEqual(t, held, 200)
			require.Zero(t, r.cfg.Inbox.bytes.len)
		})
	})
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
