package cascade

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/protocols/flow"
)

// These tests use loopback TCP, real disks and the real clock.

func serve(t testing.TB, h host.Host, cfg Config) *Service {
	cfg.Network, cfg.Pacer = testNetwork, flow.NewPacer()
	s, err := New(h, nil, cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func mustOpen(t testing.TB, s *Service, cfg LogConfig) *Log {
	cfg.Name = testLog
	l, err := s.Open(cfg)
	require.NoError(t, err)
	return l
}

func realWriter(t testing.TB, cfg Config) *Log {
	h := hosttest.New(t, flow.Muxer())
	return mustOpen(t, serve(t, h, cfg), LogConfig{Writers: []peer.ID{h.ID()}})
}

func realFollower(t testing.TB, feeder *Log, cfg Config, verify func(Record) error) *Log {
	h := feeder.svc.host
	from := h.Addrs()[0].Encapsulate(multiaddr.StringCast("/p2p/" + h.ID().String()))
	return mustOpen(t, serve(t, hosttest.New(t, flow.Muxer()), cfg), LogConfig{Writers: feeder.Config().Writers, From: from, Verify: verify})
}

func reopen(t testing.TB, l *Log) *Log {
	require.NoError(t, l.svc.Close())
	l, err := serve(t, l.svc.host, l.svc.cfg).Log(testLog)
	require.NoError(t, err)
	return l
}

func mustAppend(t testing.TB, l *Log, payloads ...[]byte) Bookmark {
	b, err := l.Append(t.Context(), payloads...)
	require.NoError(t, err)
	return b
}

func mustWait(t testing.TB, l *Log, b Bookmark) {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	require.NoError(t, l.Wait(ctx, b))
}

func TestSmallestAndLargestRecords(t *testing.T) {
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
		l.appends.mu.Lock()
		defer l.appends.mu.Unlock()
		return l.appends.open != nil && l.appends.open.records.Count() == 2*(appenders-1)
	})
	records, err := readAll(t.Context(), l, 0)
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

func TestSlowFollowerDelaysNobody(t *testing.T) {
	writer := realWriter(t, Config{})
	resume := make(chan struct{})
	release := sync.OnceFunc(func() { close(resume) })
	defer release()
	stuck := realFollower(t, writer, Config{}, func(Record) error { <-resume; return nil })
	sibling := realFollower(t, writer, Config{}, nil)

	const count = 24 // MiB, far more than the buffers on the way
	var last Bookmark
	for range count {
		last = mustAppend(t, writer, make([]byte, 1<<20))
	}
	mustWait(t, sibling, last)
	hosttest.Eventually(t, time.Minute, "it knows that it is behind", func() bool {
		st := stuck.Status()
		return st.State == StateCatchingUp && st.Head == count
	})
	require.Less(t, writer.Status().SentBytes, uint64(count+14)<<20, "what is on the way to it is bounded")
	release()
	mustWait(t, stuck, last)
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

func TestCloseEndsEveryCall(t *testing.T) {
	l := realWriter(t, Config{})
	ended := make(chan error, 3)
	go func() { ended <- l.Wait(t.Context(), Bookmark{9, 9}) }()
	go func() {
		for _, err := range l.Tail(t.Context(), 0) {
			if err != nil {
				ended <- err
			}
		}
	}()
	go func() {
		var err error
		for err == nil {
			_, err = l.Append(t.Context(), nil)
		}
		ended <- err
	}()
	mustWait(t, l, Bookmark{1, 10})
	require.NoError(t, l.svc.Close())
	for range cap(ended) {
		require.ErrorIs(t, <-ended, ErrClosed)
	}
	_, err := l.Prune(t.Context(), 1)
	require.ErrorIs(t, err, ErrClosed)
	_, err = l.svc.Open(l.Config())
	require.ErrorIs(t, err, ErrClosed)
}

func TestOpenTakesUpALogCopiedInSinceTheStart(t *testing.T) {
	source := realWriter(t, Config{Dir: t.TempDir()})
	mustAppend(t, source, []byte("copied"))
	require.NoError(t, source.svc.Close())
	s := serve(t, hosttest.New(t), Config{Dir: t.TempDir()})
	require.NoError(t, os.CopyFS(s.cfg.Dir, os.DirFS(source.svc.cfg.Dir)))

	cfg := source.Config()
	cfg.RetainBytes = 1 << 20
	l := mustOpen(t, s, cfg)
	record, err := l.Get(t.Context(), 1)
	require.NoError(t, err)
	require.Equal(t, "copied", string(record.Payload))
	require.Equal(t, cfg, l.Config())
}

func TestConfigurationIsCheckedAndStored(t *testing.T) {
	h, dir := hosttest.New(t), filepath.Join(t.TempDir(), "logs")
	s := serve(t, h, Config{Dir: dir})
	require.NoDirExists(t, dir, "a node without a log stores nothing")
	_, other := newKey(t)
	ecdsa, _, err := crypto.GenerateECDSAKeyPair(rand.Reader)
	require.NoError(t, err)
	keyless, err := peer.IDFromPrivateKey(ecdsa)
	require.NoError(t, err)
	self := []peer.ID{h.ID()}
	for _, bad := range []LogConfig{
		{Name: "", Writers: self},
		{Name: "../x", Writers: self},
		{Name: "x\n", Writers: self},
		{Name: "x"},
		{Name: "x", Writers: []peer.ID{other, other}},
		{Name: "x", Writers: []peer.ID{keyless}},
		{Name: "x", Writers: self, Retired: []Retirement{{Writer: other}}},
		{Name: "x", Writers: self, From: h.Addrs()[0]},
	} {
		_, err := s.Open(bad)
		require.ErrorIs(t, err, ErrInvalid, "%+v", bad)
	}
	_, err = s.Log("x")
	require.ErrorIs(t, err, ErrNotFound)

	l := mustOpen(t, s, LogConfig{Writers: []peer.ID{other}})
	require.Equal(t, RoleFollower, l.Status().Role)
	require.Same(t, l, mustOpen(t, s, LogConfig{Writers: self}), "a mistake can be corrected while the log is empty")
	mustAppend(t, l, nil)
	for _, bad := range []LogConfig{{Name: testLog, Writers: []peer.ID{other, h.ID()}}, {Name: testLog, Writers: self, Shared: true}} {
		_, err := s.Open(bad)
		require.ErrorIs(t, err, ErrConfig)
	}
	grown := LogConfig{Name: testLog, Writers: []peer.ID{h.ID(), other}, RetainBytes: 5, Retired: []Retirement{{Writer: other}}}
	mustOpen(t, s, grown)
	for _, name := range []string{"Blocks", "..", "con"} {
		_, err := s.Open(LogConfig{Name: name, Writers: self})
		require.NoError(t, err)
	}

	l = reopen(t, l)
	require.Len(t, l.svc.Logs(), 4)
	require.Equal(t, grown, mustOpen(t, l.svc, LogConfig{Writers: self}).Config(), "Open keeps what it leaves out")
	require.Equal(t, Bookmark{1, 2}, mustAppend(t, l, nil))
	require.NoError(t, l.svc.Close())

	_, err = New(h, nil, Config{Network: "other", Dir: dir})
	require.ErrorIs(t, err, ErrConfig)
	copied, err := serve(t, hosttest.New(t), Config{Dir: dir}).Log(testLog)
	require.NoError(t, err)
	require.Equal(t, RoleFollower, copied.Status().Role, "another node's copy does not write")
	require.EqualValues(t, 2, copied.Status().Applied)
}

// editFile changes the largest file that matches a pattern in a log's directory.
func editFile(t *testing.T, l *Log, pattern string, edit func([]byte) []byte) {
	paths, err := filepath.Glob(filepath.Join(l.dir, pattern))
	require.NoError(t, err)
	var path string
	var content []byte
	for _, p := range paths {
		b, err := os.ReadFile(p)
		require.NoError(t, err)
		if len(b) > len(content) {
			path, content = p, b
		}
	}
	require.NoError(t, os.WriteFile(path, edit(content), 0o600))
}

func flipMiddle(b []byte) []byte { b[len(b)/2] ^= 1; return b }

func TestDamageIsReported(t *testing.T) {
	stored := func(t *testing.T) *Log {
		l := realWriter(t, Config{Dir: t.TempDir()})
		for i := range 20 {
			mustAppend(t, l, fmt.Appendf(nil, "%10000d", i))
		}
		require.NoError(t, l.svc.Close())
		return l
	}
	for name, tc := range map[string]struct {
		file string
		edit func([]byte) []byte
		want error
	}{
		"damaged state": {stateFile, flipMiddle, ErrDamaged},
		"newer state":   {stateFile, func(b []byte) []byte { b[bytes.IndexByte(b, '\n')+1]++; return b }, ErrNewerFormat},
	} {
		t.Run(name, func(t *testing.T) {
			l := stored(t)
			editFile(t, l, tc.file, tc.edit)
			for range 2 { // the first attempt must not have hidden anything
				_, err := New(l.svc.host, nil, l.svc.cfg)
				require.ErrorIs(t, err, tc.want)
				require.ErrorContains(t, err, l.dir)
			}
		})
	}
	t.Run("damaged table", func(t *testing.T) {
		l := stored(t)
		editFile(t, l, "records/*.sst", flipMiddle)
		l = reopen(t, l)
		good, err := l.Verify(t.Context())
		require.ErrorIs(t, err, ErrDamaged)
		require.True(t, 0 < good && good < 20, "%d records before the damage", good)
		records, err := readAll(t.Context(), l, 0)
		require.ErrorIs(t, err, ErrDamaged)
		require.Len(t, records, int(good))
		require.NotEmpty(t, l.Status().Fault)

		leaf := realFollower(t, l, Config{}, nil)
		hosttest.Eventually(t, time.Minute, "the feeder gives up", func() bool {
			st := leaf.Status()
			return st.Applied == good && st.Feeder == ""
		})
		_, err = leaf.Verify(t.Context())
		require.NoError(t, err)
	})
}

func TestDamagedLogDoesNotStopTheNode(t *testing.T) {
	writer := realWriter(t, Config{})
	last := mustAppend(t, writer, make([]byte, 10_000))
	for name, damage := range map[string]func(*Log){
		"flipped bit": func(l *Log) { editFile(t, l, "records/*.sst", flipMiddle) },
		"cut table":   func(l *Log) { editFile(t, l, "records/*.sst", func(b []byte) []byte { return b[:100] }) },
		"lost table": func(l *Log) {
			tables, _ := filepath.Glob(l.path("records/*.sst"))
			require.NoError(t, os.Remove(tables[0]))
		},
	} {
		l := realFollower(t, writer, Config{Dir: t.TempDir()}, nil)
		mustWait(t, l, last)
		require.NoError(t, l.svc.Close())
		damage(l)

		l = reopen(t, reopen(t, l))
		st := l.Status()
		require.Equal(t, StateDiverged, st.State, name)
		require.Contains(t, st.Fault, "resync", name)
		require.NotContains(t, st.Fault, `\n`, name)
		_, err := l.Verify(t.Context())
		require.ErrorIs(t, err, ErrDamaged, name)
		_, err = readAll(t.Context(), l, 0)
		require.ErrorIs(t, err, ErrDamaged, name)

		result, err := l.Resync(t.Context())
		require.NoError(t, err, name)
		require.DirExists(t, result.File, name)
		mustWait(t, l, last)
		require.Empty(t, reopen(t, l).Status().Fault, name)
	}
}
