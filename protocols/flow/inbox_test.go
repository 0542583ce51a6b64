package flow

import (
	"bytes"
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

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
