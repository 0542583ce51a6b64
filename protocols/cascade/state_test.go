package cascade

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/protocols/cascade/internal/chain"
	"github.com/foggara/foggara/protocols/cascade/internal/pb"
	"github.com/foggara/foggara/protocols/cascade/internal/store"
)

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

// editTail changes the newest segment that a crash left, without the zeros ahead of its end.
func (n *node) editTail(edit func([]byte) []byte) {
	t, dir := n.c.t, n.path(recordsDir)
	names, err := n.disk.List(dir)
	require.NoError(t, err)
	path := n.disk.PathJoin(dir, slices.Max(slices.DeleteFunc(names, func(name string) bool { return !strings.HasSuffix(name, ".seg") })))
	f, err := n.disk.Open(path)
	require.NoError(t, err)
	content, err := io.ReadAll(f)
	require.NoError(t, errors.Join(err, f.Close()))
	require.NoError(t, store.WriteFile(n.disk, path, func(w io.Writer) error { _, err := w.Write(edit(bytes.TrimRight(content, "\x00"))); return err }))
}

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
	t.Run("damaged segment", func(t *testing.T) {
		l := stored(t)
		editFile(t, l, "records/*.seg", flipMiddle)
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
		"flipped bit in the index":      func(l *Log) { editFile(t, l, "records/*.sst", func(b []byte) []byte { b[10] ^= 1; return b }) },
		"cut table":                     func(l *Log) { editFile(t, l, "records/*.sst", func(b []byte) []byte { return b[:100] }) },
		"flipped bit in the last batch": func(l *Log) { editFile(t, l, "records/*.seg", func(b []byte) []byte { b[5000] ^= 1; return b }) },
		"cut segment":                   func(l *Log) { editFile(t, l, "records/*.seg", func(b []byte) []byte { return b[:100] }) },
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

func TestTornTailIsTrimmedAndOtherLossIsReported(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		torn := c.writer()
		torn.write("a", 50)
		torn.crash()
		torn.editTail(func(b []byte) []byte { return b[:len(b)-100] })
		torn.start().holds("a", 1, 40)
		require.Equal(t, Bookmark{1, 41}, torn.write("a", 41))

		writer := c.writer()
		leaf := c.pinned(writer)
		writer.write("a", 10)
		converge(writer, leaf)
		writer.write("a", 50)
		time.Sleep(2 * saveInterval)
		leaf.crash()
		halve := func(b []byte) []byte { return b[:len(b)/2] }
		leaf.editTail(halve)
		require.Contains(t, leaf.start().Status().Fault, "had synced LSN 50")
		converge(writer, leaf)

		leaf.stop()
		writer.crash()
		writer.editTail(halve)
		_, err := writer.start().Append(t.Context(), nil)
		require.ErrorIs(t, err, ErrDiverged)
		require.ErrorContains(t, err, "had synced LSN 50")
	})
}

// A batch whose sync failed may be on the disk, and a term that began without it must not find it there.
func TestFailedWriteDoesNotReturnUnderALaterTerm(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writers := c.group(2, LogConfig{})
		old, heir := writers[0], writers[1]
		oldBroken, heirBroken := failing(old, false, syscall.EIO, isSync), failing(heir, false, syscall.EIO, isSync)
		old.write("a", 10)
		converge(old, heir.connect(old))

		heirBroken.Store(true)
		old.write("a", 20)
		heir.until(soon, "a fault", func(st Status) bool { return st.Fault != "" })
		c.net.Isolate(heir.ip)
		time.Sleep(time.Second)
		heirBroken.Store(false)
		require.Equal(t, Bookmark{2, 10}, heir.promote())
		heir.stop()
		c.net.Heal()
		heir.start().holds("a", 1, 10)
		require.Equal(t, Bookmark{2, 11}, heir.write("a", 11))

		heir.connect(old)
		old.inState(StateDiverged)
		old.resync()
		converge(heir, old)
		oldBroken.Store(true)
		heir.write("a", 20)
		old.until(soon, "a fault", func(st Status) bool { return st.Fault != "" })
		c.net.Isolate(old.ip)
		time.Sleep(time.Second)
		oldBroken.Store(false)
		require.Equal(t, Bookmark{101, 11}, old.promote())
		fillable(old, true)
		old.holds("a", 1, 11)
	})
}

func TestFailedWriteDoesNotReturnUnderOtherWriters(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		wrong, right := c.writer(), c.writer()
		leaf := c.pinned(wrong)
		broken := failing(leaf, false, syscall.EIO, isSync)
		leaf.fedBy(wrong)
		broken.Store(true)
		wrong.write("wrong", 10)
		leaf.until(soon, "a fault", func(st Status) bool { return st.Fault != "" })
		wrong.stop()
		time.Sleep(time.Second)
		broken.Store(false)

		require.NoError(t, leaf.Configure(right.Config()))
		leaf.stop()
		require.Zero(t, leaf.start().Status().Applied)
		right.write("a", 20)
		converge(right, leaf.connect(right))
	})
}

// A lone batch is synced while its signature is checked. The power fails before
// each sync in turn, so that some crashes leave the forgery on the disk.
func TestCrashLeavesNoForgedBatch(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.writer()
		liar := c.pinned(writer)
		victim := c.pinned(liar)
		var lying atomic.Bool
		remains := make(chan *vfs.MemFS, 2) // before the forgery's sync, and before its removal's
		victim.stop()
		victim.cfg.fs = errorfs.Wrap(victim.disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if lying.Load() && op.Kind == errorfs.OpFileSyncData && strings.HasSuffix(op.Path, ".seg") && len(remains) < cap(remains) {
				remains <- victim.disk.CrashClone(vfs.CrashCloneCfg{})
			}
			return nil
		}))
		writer.write("a", 10)
		converge(writer, victim.start())
		liar.stop()
		c.net.Isolate(victim.ip)
		writer.write("a", 20)
		converge(writer, liar.start())
		liar.lie(lies["seals as the writer"])
		lying.Store(true)
		c.net.Heal()
		victim.until(soon, "the forgery's refusal", func(st Status) bool { return strings.Contains(st.Reason, "signature is wrong") })
		victim.holds("a", 1, 10)
		victim.stop()
		liar.stop()
		<-remains
		forged := <-remains

		shared := store.NewShared(nil, nil)
		defer shared.Close()
		for _, isFull := range []bool{false, true} {
			victim.cfg.fs, victim.disk = nil, forged.CrashClone(vfs.CrashCloneCfg{})
			raw, err := store.Open(forged.CrashClone(vfs.CrashCloneCfg{}), victim.path(recordsDir), shared)
			require.NoError(t, err)
			last, err := raw.SealUpTo(20)
			require.NoError(t, errors.Join(err, raw.Close()))
			require.EqualValues(t, 20, last.Last, "the forgery is on the disk")

			full := fillable(victim, isFull)
			victim.holds("a", 1, 10)
			full.Store(false)
			converge(writer, victim.unpin().connect(writer))
			victim.stop()
			victim.start().holds("a", 1, 20)
			victim.stop()
		}
	})
}

func FuzzState(f *testing.F) {
	l := seedLog(f)
	l.mu.Lock()
	seed, err := proto.Marshal(encodeState(testNetwork, l.history, l.slots))
	l.mu.Unlock()
	require.NoError(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		var state pb.State
		if proto.Unmarshal(data, &state) != nil {
			return
		}
		if d := (history{}); decodeState(&state, &d) == nil {
			require.NoError(t, d.cfg.Check())
			require.Equal(t, string(state.Starts), string(chain.JoinSeals(d.starts...)))
			require.Equal(t, string(state.Base), string(chain.JoinSeals(d.base)))
		}
	})
}

func TestRestartsLeaveRecordsThatWereSetAsideAlone(t *testing.T) {
	l := realWriter(t, Config{Dir: t.TempDir()})
	mustAppend(t, l, make([]byte, 10_000))
	require.NoError(t, l.svc.Close())
	editFile(t, l, "records/*.seg", func(b []byte) []byte { return b[:100] })
	l = reopen(t, reopen(t, l))
	before := filesIn(t, l.path(recordsDir))
	result, err := reopen(t, l).Resync(t.Context())
	require.NoError(t, err)
	require.Equal(t, before, filesIn(t, result.File))
}

// filesIn returns the hash of each file below a directory, and "" for anything else.
func filesIn(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if files[name] = ""; err == nil && entry.Type().IsRegular() {
			b, err := os.ReadFile(filepath.Join(dir, name))
			files[name] = fmt.Sprintf("%x", sha256.Sum256(b))
			return err
		}
		return err
	}))
	return files
}

// Each file and directory in turn is removed, emptied, or made a link to a disk
// that is not mounted, after a stop and after a kill.
func TestLostFileIsRecoveredOrRefusedByName(t *testing.T) {
	l := realWriter(t, Config{Dir: t.TempDir()})
	for range 3 { // several segments, tables and manifests
		mustAppend(t, l, payload("a", l.Status().Applied+1))
		l = reopen(t, l)
	}
	mustAppend(t, l, payload("a", 4)) // its entry is only in the WAL
	mustAppend(t, l, payload("a", 5)) // and this one's nowhere
	want, homes := l.Status(), map[string]string{"killed": t.TempDir(), "stopped": l.node.Dir}
	hosttest.Eventually(t, time.Minute, "a copy while Pebble deletes nothing", func() bool {
		homes["killed"] = t.TempDir()
		return os.CopyFS(homes["killed"], os.DirFS(l.node.Dir)) == nil
	})
	require.NoError(t, l.svc.Close())

	losses := map[string]func(path string, isDir bool) error{
		"removed": func(string, bool) error { return nil },
		"linked":  func(path string, _ bool) error { return os.Symlink(filepath.Join(t.TempDir(), "unmounted"), path) },
		"emptied": func(path string, isDir bool) error {
			if isDir {
				return os.Mkdir(path, 0o700)
			}
			return os.WriteFile(path, nil, 0o600)
		},
	}
	for how, home := range homes {
		require.NoError(t, os.Truncate(filepath.Join(home, reserveFile), 1)) // less to copy
		for name, hash := range filesIn(t, home) {
			for loss, replace := range losses {
				if loss != "linked" && name == "." || loss == "removed" && name == dirName(testLog) {
					continue // that is how an operator gives up a log
				}
				what, dir := fmt.Sprint(name, " ", loss, " when ", how), filepath.Join(t.TempDir(), "logs")
				require.NoError(t, os.CopyFS(dir, os.DirFS(home)))
				path := filepath.Join(dir, name)
				require.NoError(t, errors.Join(os.RemoveAll(path), replace(path, hash == "")))
				before := filesIn(t, filepath.Dir(dir))

				s, err := New(l.svc.host, nil, Config{Network: testNetwork, Dir: dir})
				if err != nil {
					if loss == "removed" && strings.HasSuffix(name, ".log") {
						path = filepath.Join(filepath.Dir(path), "*.log")
					}
					require.ErrorContains(t, err, path, what)
					require.False(t, strings.Contains(name, "marker") && loss != "linked", "%s: a backup may skip empty files", what)
					require.Equal(t, before, filesIn(t, filepath.Dir(dir)), what)
					continue
				}
				again, err := s.Log(testLog)
				require.NoError(t, err, what)
				checked, err := again.Verify(t.Context())
				require.NoError(t, err, what)
				st := again.Status()
				require.Equal(t, []any{uint64(5), want.Digest, RoleWriter, StateOK}, []any{checked, st.Digest, st.Role, st.State}, what)
				mustAppend(t, again, nil)
				require.NoError(t, s.Close(), what)
			}
		}
	}
}

func TestOutdatedManifestDeletesNoTable(t *testing.T) {
	l := realWriter(t, Config{Dir: t.TempDir()})
	mustAppend(t, l, nil)
	l = reopen(t, l)
	mustAppend(t, l, nil)
	require.NoError(t, l.svc.Close())
	manifests, _ := filepath.Glob(l.path("records/MANIFEST-*"))
	markers, _ := filepath.Glob(l.path("records/marker.manifest.*"))
	require.NoError(t, errors.Join(os.Remove(manifests[1]), os.Remove(markers[0])))
	for range 2 {
		_, err := New(l.svc.host, nil, l.node)
		require.ErrorContains(t, err, manifests[0]+" is cut short or out of date")
	}
}
