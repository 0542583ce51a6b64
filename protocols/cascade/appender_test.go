package cascade

import (
	"bytes"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
)

func TestSmallestAndLargestRecords(t *testing.T) {
	if testing.Short() {
		t.Skip("moves a record of 20 MiB through three nodes")
	}
	writer := realWriter(t, Config{Dir: t.TempDir()})
	leaf := realFollower(t, realFollower(t, writer, Config{}, nil), Config{Dir: t.TempDir()}, nil)
	largest := make([]byte, MaxRecordSize+1)
	_, _ = rand.Read(largest)

	_, err := writer.Append(t.Context(), []byte("small"), largest)
	require.ErrorIs(t, err, ErrTooLarge)
	_, err = writer.AppendAt(t.Context(), 1, Record{Proof: largest[:MaxProofSize+1]})
	require.ErrorIs(t, err, ErrTooLarge)
	require.Zero(t, writer.Status().Applied, "a refused call adds nothing")

	want := []Record{{Payload: []byte{}}, {Payload: largest[:MaxRecordSize], Proof: largest[1 : MaxProofSize+1]}, {Payload: []byte{}}}
	last, err := writer.AppendAt(t.Context(), 1, want...)
	require.NoError(t, err)
	mustWait(t, leaf, last)
	got, err := readAll(t.Context(), reopen(t, leaf), 0)
	require.NoError(t, err)
	require.Len(t, got, len(want))
	for i := range want {
		require.True(t, bytes.Equal(want[i].Payload, got[i].Payload) && bytes.Equal(want[i].Proof, got[i].Proof), "record %d", i+1)
	}
}

func TestConcurrentAppendsShareASync(t *testing.T) {
	const appenders = 200
	var syncs atomic.Int32
	var armed atomic.Bool
	release := make(chan struct{})
	l := realWriter(t, Config{Dir: t.TempDir(), fs: errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if armed.Load() && isSync(op) && syncs.Add(1) == 1 {
			<-release
		}
		return nil
	}))})
	mustAppend(t, l, nil) // the first also syncs a new file's name and its entry
	armed.Store(true)

	marks := make([]Bookmark, appenders)
	var wg sync.WaitGroup
	for i := range marks {
		wg.Go(func() { marks[i] = mustAppend(t, l, nil, payload("a", uint64(i))) })
		if i == 0 {
			hosttest.Eventually(t, time.Minute, "the first sync", func() bool { return syncs.Load() == 1 })
		}
	}
	hosttest.Eventually(t, time.Minute, "the others queue up", func() bool {
		l.appender.mu.Lock()
		defer l.appender.mu.Unlock()
		return l.appender.open != nil && l.appender.open.records.Count() == 2*(appenders-1)
	})
	records, err := readAll(t.Context(), l, 2)
	require.NoError(t, err)
	require.Empty(t, records, "nothing is served before it is synced")
	close(release)
	wg.Wait()

	require.EqualValues(t, 2, syncs.Load())
	records, err = readAll(t.Context(), l, 0)
	require.NoError(t, err)
	for i, b := range marks {
		require.Equal(t, payload("a", uint64(i)), records[b.LSN-1].Payload)
	}
}

func TestAppendAt(t *testing.T) {
	ctx, h := t.Context(), hosttest.New(t)
	l := mustOpen(t, serve(t, h, Config{}), LogConfig{Writers: []peer.ID{h.ID()}, Shared: true})
	a, b, c := Record{Payload: []byte("a"), Proof: []byte("mine")}, Record{Payload: []byte("b")}, Record{Payload: []byte("c")}
	for _, step := range []struct {
		lsn     uint64
		records []Record
		want    error
		applied uint64
	}{
		{0, []Record{a}, ErrInvalid, 0},
		{2, []Record{a}, ErrGap, 0},
		{1, []Record{a, b}, nil, 2},
		{1, []Record{{Payload: a.Payload, Proof: []byte("theirs")}}, nil, 2},
		{1, []Record{a, c, c}, ErrConflict, 2},
		{3, []Record{{LSN: 4}}, ErrInvalid, 2},
		{3, []Record{{Term: 2}}, ErrInvalid, 2},
		{2, []Record{b, c}, nil, 3},
	} {
		mark, err := l.AppendAt(ctx, step.lsn, step.records...)
		require.ErrorIs(t, err, step.want)
		require.Equal(t, step.applied, l.Status().Applied)
		if err == nil {
			require.Equal(t, Bookmark{1, step.lsn + uint64(len(step.records)) - 1}, mark)
		}
	}
	records, err := readAll(ctx, l, 0)
	require.NoError(t, err)
	require.Equal(t, "mine", string(records[0].Proof))
	records[0].Payload[0] = 'x' // a reader's records are its own
	_, err = l.AppendAt(ctx, 1, a)
	require.NoError(t, err)

	result, err := l.Prune(ctx, 1)
	require.NoError(t, err)
	require.EqualValues(t, 1, result.First, "only whole batches go")
	_, err = l.Prune(ctx, 2)
	require.NoError(t, err)
	_, err = l.AppendAt(ctx, 2, b)
	require.ErrorIs(t, err, ErrPruned)
	for lsn, want := range []error{ErrInvalid, ErrPruned, ErrPruned, nil, ErrNotFound} {
		got, err := l.Get(ctx, uint64(lsn))
		if require.ErrorIs(t, err, want); err == nil {
			require.Equal(t, Record{LSN: 3, Term: 1, Payload: c.Payload}, got)
		}
	}
	_, err = l.Append(ctx, nil)
	require.ErrorIs(t, err, ErrShared)
	_, err = l.Promote(ctx)
	require.ErrorIs(t, err, ErrShared)
}
