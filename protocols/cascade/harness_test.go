package cascade

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
	"github.com/foggara/foggara/protocols/flow"
	"github.com/foggara/foggara/protocols/heads"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	testNetwork = "test"
	testLog     = "blocks"
	// soon is a generous limit, in virtual time, for what has no promised one.
	soon = 2 * time.Minute
)

// cluster is nodes on simulated links, in virtual time.
type cluster struct {
	t     *testing.T
	net   *simlink.Net
	nodes []*node
}

func simulate(t *testing.T, test func(t *testing.T, c *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{t: t, net: simlink.New(simlink.Config{Link: simlink.Link{Latency: 10 * time.Millisecond}})}
		defer func() {
			for _, n := range c.nodes {
				n.stop()
			}
			require.NoError(t, c.net.Close())
			time.Sleep(time.Minute) // libraries' timers run out
		}()
		test(t, c)
	})
}

// node keeps its key, address and disk across restarts.
type node struct {
	*Log
	c    *cluster
	id   peer.ID
	key  crypto.PrivKey
	ip   netip.Addr
	disk *vfs.MemFS
	cfg  Config
	slow atomic.Bool // see slowDisk

	maxTopics int

	host    host.Host
	gossip  *heads.Service
	service *Service
	endPub  context.CancelFunc
}

func newKey(t testing.TB) (crypto.PrivKey, peer.ID) {
	key, _, err := crypto.GenerateEd25519Key(rand.Reader)
	require.NoError(t, err)
	id, err := peer.IDFromPrivateKey(key)
	require.NoError(t, err)
	return key, id
}

// add starts a node that has no log yet.
func (c *cluster) add(settings ...func(*Config)) *node {
	n := &node{c: c, ip: simlink.Addr(len(c.nodes)), disk: vfs.NewCrashableMem(), cfg: Config{Network: testNetwork, Dir: "/data/logs"}}
	n.key, n.id = newKey(c.t)
	for _, set := range settings {
		set(&n.cfg)
	}
	c.nodes = append(c.nodes, n)
	return n.start()
}

// writer starts a node that writes the test log.
func (c *cluster) writer(settings ...func(*Config)) *node {
	n := c.add(settings...)
	return n.open(LogConfig{Writers: ids(n)})
}

// pinned starts a node that follows a feeder's log, only from that feeder.
func (c *cluster) pinned(feeder *node, settings ...func(*Config)) *node {
	cfg := feeder.Config()
	return c.add(settings...).open(LogConfig{Writers: cfg.Writers, Shared: cfg.Shared, From: feeder.addr()})
}

// joined starts a node that knows one other, and chooses its own feeder.
func (c *cluster) joined(bootstrap *node, settings ...func(*Config)) *node {
	cfg := bootstrap.Config()
	return c.add(settings...).connect(bootstrap).open(LogConfig{Writers: cfg.Writers, Shared: cfg.Shared})
}

// group starts connected nodes that are all listed writers.
func (c *cluster) group(count int, cfg LogConfig) []*node {
	var nodes []*node
	for range count {
		nodes = append(nodes, c.add().connect(nodes...))
	}
	cfg.Writers = ids(nodes...)
	for _, n := range nodes {
		n.open(cfg)
	}
	return nodes
}

// prefer makes a node prefer some others.
func prefer(nodes ...*node) func(*Config) {
	return func(cfg *Config) { cfg.Preferred = func(id peer.ID) bool { return slices.Contains(ids(nodes...), id) } }
}

// appState is an application's state of some size, which says where it belongs.
func appState(tag string, size int) []byte {
	b := make([]byte, size)
	for i := 0; i < size; i += 64 {
		copy(b[i:], fmt.Sprint(tag, i))
	}
	return b
}

func (n *node) put(lsn uint64, state []byte) Snapshot {
	s, err := n.PutSnapshot(n.c.t.Context(), lsn, bytes.NewReader(state))
	require.NoError(n.c.t, err)
	return s
}

// gets requires that the newest snapshot is a state at an LSN.
func (n *node) gets(lsn uint64, want []byte) Snapshot {
	t := n.c.t
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), soon)
	defer cancel()
	r, err := n.OpenSnapshot(ctx)
	require.NoError(t, err)
	got, err := io.ReadAll(r)
	require.NoError(t, errors.Join(err, r.Close()))
	require.Equal(t, lsn, r.Bookmark.LSN)
	require.True(t, bytes.Equal(want, got), "the state differs")
	require.Equal(t, Digest(sha256.Sum256(want)), r.SHA256)
	return r.Snapshot
}

func (n *node) snapshotFiles() []string {
	names, _ := n.disk.List(n.path(snapshotsDir))
	return names
}

func ids(nodes ...*node) (out []peer.ID) {
	for _, n := range nodes {
		out = append(out, n.id)
	}
	return out
}

func (n *node) start() *node {
	t := n.c.t
	var err error
	n.host, err = n.c.net.NewHost(n.ip, libp2p.Identity(n.key))
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	n.endPub = cancel
	ps, err := heads.NewPubSub(ctx, n.host)
	require.NoError(t, err)
	n.gossip, err = heads.New(n.host, ps, heads.ServiceConfig{Network: testNetwork, MaxTopics: n.maxTopics})
	require.NoError(t, err)
	cfg := n.cfg
	if cfg.Pacer = flow.NewPacer(); cfg.fs == nil {
		cfg.fs = n.disk
	}
	cfg.fs = sparseReserve{cfg.fs}
	n.service, err = New(n.host, n.gossip, cfg)
	require.NoError(t, err)
	n.Log, _ = n.service.Log(testLog)
	return n
}

// sparseReserve keeps the reserve at one byte. A MemFS would fill its megabytes
// a byte at a time, which takes most of a test under the race detector.
type sparseReserve struct{ vfs.FS }

func (d sparseReserve) OpenReadWrite(name string, category vfs.DiskWriteCategory, opts ...vfs.OpenOption) (vfs.File, error) {
	f, err := d.FS.OpenReadWrite(name, category, opts...)
	if err == nil && d.PathBase(name) == reserveFile {
		f = oneByteFile{f}
	}
	return f, err
}

type oneByteFile struct{ vfs.File }

func (f oneByteFile) WriteAt(p []byte, _ int64) (int, error) { return f.File.WriteAt(p, 0) }

func (n *node) stop() {
	if n.host == nil {
		return
	}
	n.slow.Store(false) // a wait for a slow sync under a mutex would freeze virtual time
	require.NoError(n.c.t, n.service.Close())
	require.NoError(n.c.t, n.gossip.Close())
	n.endPub()
	require.NoError(n.c.t, n.host.Close())
	n.host = nil
}

// crash cuts a node's power: it says no goodbye, and keeps what it synced.
func (n *node) crash() { n.crashKeeping(vfs.CrashCloneCfg{}) }

func (n *node) crashKeeping(unsynced vfs.CrashCloneCfg) {
	n.c.net.Crash(n.ip)
	disk := n.disk.CrashClone(unsynced)
	n.stop()
	n.disk = disk
}

// wipe restarts a node with an empty disk and the same log configuration.
func (n *node) wipe() *node {
	cfg := n.Config()
	n.crash()
	n.disk = vfs.NewCrashableMem()
	return n.start().open(cfg)
}

func (n *node) open(cfg LogConfig) *node {
	cfg.Name = testLog
	var err error
	n.Log, err = n.service.Open(cfg)
	require.NoError(n.c.t, err)
	return n
}

func (n *node) addr() multiaddr.Multiaddr {
	return simlink.ListenAddr(n.ip, 4747).Encapsulate(multiaddr.StringCast("/p2p/" + n.id.String()))
}

func (n *node) connect(others ...*node) *node {
	for _, other := range others {
		hosttest.Connect(n.c.t, n.host, other.host)
	}
	return n
}

// payload is a record that says where it belongs.
func payload(tag string, lsn uint64) []byte { return fmt.Appendf(nil, "%-200s", fmt.Sprint(tag, lsn)) }

// write appends records in batches of ten, up to an LSN.
func (n *node) write(tag string, upTo uint64) (last Bookmark) {
	for next := n.Status().Applied + 1; next <= upTo; {
		var payloads [][]byte
		for ; next <= upTo && len(payloads) < 10; next++ {
			payloads = append(payloads, payload(tag, next))
		}
		var err error
		last, err = n.Append(n.c.t.Context(), payloads...)
		require.NoError(n.c.t, err)
	}
	return last
}

// until waits for a status, and shows the last one if it never comes.
func (n *node) until(limit time.Duration, what string, ok func(Status) bool) Status {
	n.c.t.Helper()
	var st Status
	reached := false
	defer func() {
		if !reached {
			n.c.t.Logf("status of %s: %+v", n.id, st)
		}
	}()
	hosttest.Eventually(n.c.t, limit, what, func() bool { st = n.Status(); return ok(st) })
	reached = true
	return st
}

func (n *node) inState(state State) Status {
	n.c.t.Helper()
	return n.until(soon, "state "+string(state), func(st Status) bool { return st.State == state })
}

func (n *node) confirms(lsn uint64) {
	n.c.t.Helper()
	n.until(soon, fmt.Sprint("confirmed ", lsn), func(st Status) bool { return st.Confirmed == lsn })
}

func (n *node) fedBy(feeder *node) {
	n.c.t.Helper()
	n.until(soon, "fed by "+feeder.id.String(), func(st Status) bool { return st.Feeder == feeder.id })
}

// converge waits until followers hold the same history as the source.
func converge(source *node, followers ...*node) {
	source.c.t.Helper()
	want := source.Status()
	for _, n := range followers {
		n.until(soon, "the source's history", func(st Status) bool {
			return st.Applied == want.Applied && st.Digest == want.Digest && st.State == StateOK
		})
	}
}

// readAll returns the records from start on, and the error that ended them.
func readAll(ctx context.Context, l *Log, start uint64) (records []Record, _ error) {
	for r, err := range l.Read(ctx, start) {
		if err != nil {
			return records, err
		}
		records = append(records, r)
	}
	return records, nil
}

// holds requires that a node has exactly the records first to last that write makes.
func (n *node) holds(tag string, first, last uint64) {
	t := n.c.t
	t.Helper()
	records, err := readAll(t.Context(), n.Log, 0)
	require.NoError(t, err)
	require.Len(t, records, int(last+1-first))
	for i, r := range records {
		lsn := first + uint64(i)
		require.Equal(t, lsn, r.LSN)
		require.Equal(t, string(payload(tag, lsn)), string(r.Payload))
	}
	checked, err := n.Verify(t.Context())
	require.NoError(t, err)
	require.EqualValues(t, len(records), checked)
}

func (n *node) prune(to uint64) PruneResult {
	result, err := n.Prune(n.c.t.Context(), to)
	require.NoError(n.c.t, err)
	return result
}

func (n *node) promote() Bookmark {
	start, err := n.Promote(n.c.t.Context())
	require.NoError(n.c.t, err)
	return start
}

func (n *node) resync() ResyncResult {
	result, err := n.Resync(n.c.t.Context())
	require.NoError(n.c.t, err)
	return result
}

// unpin lets a node choose its feeder.
func (n *node) unpin() *node {
	cfg := n.Config()
	cfg.From = nil
	require.NoError(n.c.t, n.Configure(cfg))
	return n
}

// diskUse returns the bytes in the files of a node's records.
func (n *node) diskUse() (size int64) {
	dir := n.path(recordsDir)
	names, err := n.disk.List(dir)
	require.NoError(n.c.t, err)
	for _, name := range names {
		if info, err := n.disk.Stat(n.disk.PathJoin(dir, name)); err == nil {
			size += info.Size()
		}
	}
	return size
}

// serve, and the helpers below it, use loopback TCP, real disks and the real clock.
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

func isSync(op errorfs.Op) bool {
	return op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData
}

// failing restarts a node on a disk where some operations fail whenever the result is set.
func failing(n *node, now bool, failure error, fails func(errorfs.Op) bool) *atomic.Bool {
	var broken atomic.Bool
	broken.Store(now)
	n.stop()
	n.cfg.fs = errorfs.Wrap(n.disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if broken.Load() && fails(op) {
			return failure
		}
		return nil
	}))
	n.start()
	return &broken
}

// fillable restarts a node on a disk that is full whenever the result is set.
func fillable(n *node, now bool) *atomic.Bool {
	return failing(n, now, syscall.ENOSPC, func(op errorfs.Op) bool {
		return op.Kind == errorfs.OpCreate || op.Kind == errorfs.OpFileWrite || op.Kind == errorfs.OpFileWriteAt
	})
}

func seats(n int) func(*Config) { return func(c *Config) { c.MaxFollowers = n } }

// seedLog returns a log in its second term, which has pruned its first record.
func seedLog(f *testing.F) *Log {
	l := realWriter(f, Config{})
	mustAppend(f, l, []byte("a"))
	l.enforce(func(h *history) { h.writeTerm = 0 })
	_, err := l.Promote(f.Context())
	require.NoError(f, err)
	mustAppend(f, l, []byte("b"), []byte("c"))
	_, err = l.Prune(f.Context(), 1)
	require.NoError(f, err)
	return l
}

func flipMiddle(b []byte) []byte { b[len(b)/2] ^= 1; return b }

// play runs a script of lines "COMMAND ARGS -> RESULT" against a core. A line
// without an arrow is a step whose result does not matter, and # starts a comment.
func play(t *testing.T, script string, run func(command string, args []string) any) {
	t.Helper()
	for line := range strings.Lines(script) {
		line, _, _ = strings.Cut(line, "#")
		step, want, checked := strings.Cut(line, "->")
		if words := strings.Fields(step); len(words) > 0 {
			if got := fmt.Sprint(run(words[0], words[1:])); checked {
				require.Equal(t, strings.TrimSpace(want), got, strings.TrimSpace(line))
			}
		}
	}
}

// arg returns the number that follows a word in a script's line, or 0.
func arg(args []string, word string) (n uint64) {
	if i := slices.Index(args, word); i >= 0 {
		n, _ = strconv.ParseUint(args[i+1], 10, 64)
	}
	return n
}
