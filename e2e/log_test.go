package e2e

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// Every test here names its log "blocks".

type logStatus struct {
	Role, State, Digest, Feeder     string
	Term, First, Applied, Confirmed uint64
	Slots                           []struct{ PeerID string }
}

type logRecord struct {
	LSN, Term uint64
	Payload   []byte
}

func startNodes(t *testing.T, n int) []*home {
	t.Helper()
	homes := make([]*home, n)
	for i := range homes {
		homes[i] = newHome(t, "--network", "e2e")
	}
	startAll(homes...)
	return homes
}

func (h *home) log(command string, args ...string) result {
	h.t.Helper()
	return h.run(append([]string{"log", command, "blocks"}, args...)...)
}

func (h *home) logStatus() logStatus {
	h.t.Helper()
	return decode[logStatus](h.log("status", "--json"))
}

// appendLines returns the bookmark of the last line.
func (h *home) appendLines(lines string, args ...string) string {
	h.t.Helper()
	return decode[struct{ Bookmark string }](h.pipe(lines, append([]string{"log", "append", "blocks", "--json"}, args...)...)).Bookmark
}

// follow follows the log from one feeder, until it has caught up.
func (h *home) follow(feeder *home, writers ...*home) {
	h.t.Helper()
	args := []string{"--wait", "--from", feeder.addr()}
	for _, w := range writers {
		args = append(args, "--writer", w.id)
	}
	h.log("follow", args...).ok()
}

func (h *home) waitLog(what string, done func(logStatus) bool) {
	h.t.Helper()
	eventually(h.t, what, func() bool { return done(h.logStatus()) })
}

func (h *home) waitConfirmed(lsn uint64) {
	h.t.Helper()
	h.waitLog(fmt.Sprint("LSN ", lsn, " is confirmed"), func(s logStatus) bool { return s.Confirmed == lsn })
}

func (h *home) waitLogState(state string) {
	h.t.Helper()
	h.waitLog("the log is "+state, func(s logStatus) bool { return s.State == state })
}

func TestWritingAndReadingALog(t *testing.T) {
	t.Parallel()
	nodes := startNodes(t, 2)
	writer, follower := nodes[0], nodes[1]
	writer.log("read").fails(`"blocks"`, "log create")
	writer.run("log", "create", "../blocks").fails("name")
	writer.log("create", "--writer", "nobody").fails("peer ID")
	follower.log("follow").fails("--writer")

	require.Contains(t, writer.log("create").ok(), "foggara log follow blocks --writer "+writer.id)
	require.Empty(t, writer.log("read").ok())
	empty := writer.logStatus()
	require.Equal(t, []uint64{1, 1, 0}, []uint64{empty.Term, empty.First, empty.Applied})
	require.Equal(t, "1:0", writer.appendLines(""))

	const n = 50_000
	lines := numbered("record ", 1, n)
	require.Equal(t, "1:50000\n", writer.log("append", writeFile(t, "lines", lines)).ok())
	alone := follower.log("follow", "--writer", writer.id, "--wait", "--timeout", "100ms")
	require.Equal(t, 1, alone.code)
	require.Regexp(t, `^(blocks: no-feeder, at LSN 0.*\n)+foggara: timed out .*\n$`, alone.stderr, "progress, then the failure")
	require.Contains(t, follower.log("follow", "--from", writer.addr(), "--wait").ok(), "LSN 50000")
	require.Equal(t, lines, follower.log("read").ok())
	require.Equal(t, numbered("record ", n-1, n), follower.log("read", "--start", fmt.Sprint(n-1), "--wait", "1:7").ok())
	require.Empty(t, follower.log("read", "--start", fmt.Sprint(n+1)).ok())
	follower.pipe("x", "log", "append", "blocks").fails("not the writer")
	follower.log("promote").fails("writer")
	follower.log("read", "--wait", "50001").fails("TERM:LSN")
	follower.log("read", "--wait", "1:50001", "--timeout", "100ms").fails("timed out")

	tail := follower.spawn(nil, "log", "read", "blocks", "--follow", "--start", fmt.Sprint(n))
	tail.waitFor("record 50000\n")
	writer.appendLines("news")
	tail.waitFor("news\n")
	tail.signal(syscall.SIGTERM)
	require.Equal(t, "record 50000\nnews\n", tail.wait().ok())

	// The smallest and the largest record pass, and a larger one changes nothing.
	largest := largestPayload()
	require.Equal(t, "1:50002", writer.appendLines("", "--whole"))
	writer.pipe(strings.Repeat("x", maxPayload+1), "log", "append", "blocks", "--whole").fails("16 MiB")
	require.Equal(t, "1:50003", writer.appendLines(string(largest), "--whole"))
	records := decodeLines[logRecord](t, follower.log("read", "--json", "--start", "50002", "--wait", "1:50003").ok())
	require.Len(t, records, 2)
	require.Equal(t, logRecord{50002, 1, []byte{}}, records[0])
	require.True(t, bytes.Equal(largest, records[1].Payload))
	writer.pipe("good\n"+strings.Repeat("x", maxPayload+1), "log", "append", "blocks").fails("after line 1", "1:50004", "line 2")

	// Both remember the log.
	for _, h := range nodes {
		h.stop()
	}
	startAll(nodes...)
	follower.log("read", "--start", "50005", "--wait", writer.appendLines("after")).ok()
	require.Contains(t, follower.log("verify").ok(), writer.logStatus().Digest)
	require.Regexp(t, `\nblocks +follower +ok +1 +1 +50005 `, follower.run("log", "list").ok())
}

func TestPruningStopsAtAnAbsentLeaf(t *testing.T) {
	t.Parallel()
	nodes := startNodes(t, 3)
	writer, relay, leaf := nodes[0], nodes[1], nodes[2]
	writer.log("create").ok()
	writer.appendLines(numbered("r", 1, 10))
	relay.follow(writer, writer)
	leaf.follow(relay, writer)
	writer.waitConfirmed(10)
	leaf.stop()

	relay.log("read", "--wait", writer.appendLines(numbered("r", 11, 20))).ok()
	relay.stop()
	relay.start()
	relay.log("read", "--wait", writer.appendLines(numbered("r", 21, 30))).ok()
	require.Contains(t, writer.log("prune", "--to", "30").ok(), relay.id)
	require.Contains(t, relay.log("prune", "--to", "30").ok(), leaf.id)
	require.Equal(t, numbered("r", 11, 30), writer.log("read").ok())
	writer.log("read", "--start", "10").fails("pruned")

	// The leaf returns, and the space is freed.
	leaf.start()
	require.Equal(t, numbered("r", 1, 30), leaf.log("read", "--wait", "1:30").ok())
	writer.waitConfirmed(30)
	writer.log("prune", "--to", "30").ok()
	require.Equal(t, uint64(31), writer.logStatus().First)
	require.Empty(t, writer.log("read").ok())

	// It leaves again, and this time its slot is dropped.
	leaf.stop()
	relay.log("read", "--wait", writer.appendLines(numbered("r", 31, 40))).ok()
	relay.log("drop-slot", writer.id).fails("slot")
	relay.log("drop-slot", leaf.id).ok()
	require.Empty(t, relay.logStatus().Slots)
	writer.waitConfirmed(40)
	writer.log("prune", "--to", "40").ok()
	relay.log("prune", "--to", "40").ok()
	writer.appendLines(numbered("r", 41, 50))

	leaf.start().waitLogState("pruned")
	leaf.log("follow", "--wait").fails("pruned", "resync")
	require.Equal(t, numbered("r", 1, 30), leaf.log("read").ok(), "it skipped the gap by itself")
	leaf.log("resync").ok()
	require.Equal(t, numbered("r", 41, 50), leaf.log("read", "--wait", "1:50").ok())
	require.Equal(t, writer.logStatus().Digest, leaf.logStatus().Digest)
}

func TestPromotionAndResync(t *testing.T) {
	t.Parallel()
	nodes := startNodes(t, 3)
	old, standby, slow := nodes[0], nodes[1], nodes[2]
	old.log("create", "--writer", standby.id).ok()
	old.appendLines(numbered("old", 1, 50))
	slow.run("connect", old.addr()).ok()
	slow.log("follow", "--writer", old.id, "--writer", standby.id, "--wait").ok()
	slow.stop()
	old.appendLines(numbered("old", 51, 90))
	standby.follow(old, old, standby)
	standby.stop()
	old.appendLines(numbered("old", 91, 100))
	old.stop()

	standby.start().log("promote").ok()
	require.Equal(t, "2:110", standby.appendLines(numbered("new", 91, 110)))
	history := numbered("old", 1, 90) + numbered("new", 91, 110)
	standby.log("read", "--wait", "1:95").fails("1:95")
	require.Equal(t, history, standby.log("read", "--wait", "1:90").ok())

	old.start().run("connect", standby.addr()).ok()
	old.waitLogState("diverged")
	old.pipe("late", "log", "append", "blocks").fails("resync")
	old.log("read", "--wait", "1:95").fails()
	resync := decode[struct {
		Dropped int
		File    string
	}](old.log("resync", "--json"))
	require.Equal(t, 10, resync.Dropped)
	require.Contains(t, readFile(t, resync.File), base64.StdEncoding.EncodeToString([]byte("old95")))

	slow.start().run("connect", standby.addr()).ok()
	for _, h := range []*home{old, slow} {
		require.Equal(t, history, h.log("read", "--wait", "2:110").ok())
		status := h.logStatus()
		require.Equal(t, "follower", status.Role)
		require.Equal(t, standby.logStatus().Digest, status.Digest)
		h.log("verify").ok()
	}
}

func TestASharedLogFromTheNetworkFile(t *testing.T) {
	t.Parallel()
	a, b, follower := newHome(t), newHome(t), newHome(t)
	network := fmt.Sprintf("name = 'e2e'\nbootstrap = [%q]\n[[logs]]\nname = 'blocks'\nshared = true\nwriters = [%q, %q]\n", a.addr(), a.id, b.id)
	for _, h := range []*home{a, b, follower} {
		h.run("init", "--network-file", writeFile(t, "network.toml", network)).ok()
		h.start()
	}
	a.pipe("r1", "log", "append", "blocks").fails("shared", "--at")
	require.Equal(t, "1:20", a.appendLines(numbered("r", 1, 20), "--at", "1"))
	require.Equal(t, "1:5", b.appendLines(numbered("r", 1, 5), "--at", "1"))
	require.Equal(t, "1:30", b.appendLines(numbered("r", 3, 30), "--at", "3"))
	b.pipe("other", "log", "append", "blocks", "--at", "7").fails("different")
	b.pipe("r40", "log", "append", "blocks", "--at", "40").fails("gap")

	follower.log("follow", "--wait").ok()
	require.Equal(t, numbered("r", 1, 30), follower.log("read", "--wait", "1:30").ok())
	require.Equal(t, b.logStatus().Digest, follower.logStatus().Digest)
}

func TestEachWriterMayCreateASharedLog(t *testing.T) {
	t.Parallel()
	nodes := startNodes(t, 2)
	a, b := nodes[0], nodes[1]
	// Each lists itself first, so the lists differ in their order.
	a.log("create", "--shared", "--writer", b.id).ok()
	b.log("create", "--shared", "--writer", a.id, "--writer", b.id).ok()
	a.run("connect", b.addr()).ok()
	for _, h := range nodes {
		require.Equal(t, "1:10", h.appendLines(numbered("r", 1, 10), "--at", "1"))
		require.Equal(t, "writer", h.logStatus().Role)
	}
	require.Equal(t, a.logStatus().Digest, b.logStatus().Digest)
}

func TestVerifyFindsDamageOnDisk(t *testing.T) {
	t.Parallel()
	h := startNodes(t, 1)[0]
	h.log("create").ok()
	// Random bytes are stored as they are, even by a store that compresses.
	record := randomBytes(256 << 10)
	for _, payload := range [][]byte{randomBytes(256 << 10), record, randomBytes(256 << 10)} {
		h.appendLines(string(payload), "--whole")
	}
	// A second start moves the records out of the store's own journal.
	h.stop()
	h.start().log("verify").ok()
	h.stop()

	damaged := 0
	require.NoError(t, filepath.WalkDir(h.dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content := []byte(readFile(t, path))
		i := bytes.Index(content, record[1000:1032])
		if i < 0 {
			return nil
		}
		damaged++
		content[i] ^= 1
		return os.WriteFile(path, content, 0o600)
	}))
	require.Positive(t, damaged)
	// The daemon's home is relative to a directory that its clients are not in.
	daemon := exec.Command(binary, "--home", filepath.Base(h.dir), "run")
	daemon.Dir = filepath.Dir(h.dir)
	h.daemon = spawnCommand(t, nil, daemon)
	h.waitServing()
	h.log("verify").fails("damaged")
	h.log("read").fails("damaged")
	require.DirExists(t, decode[struct{ File string }](h.log("resync", "--json")).File)
}

func TestFollowWaitsOnlyForTheNodesInReachWhileTheWriterIsDown(t *testing.T) {
	t.Parallel()
	nodes := startNodes(t, 3)
	writer, a, b := nodes[0], nodes[1], nodes[2]
	writer.log("create").ok()
	writer.appendLines(numbered("r", 1, 10))
	for _, h := range []*home{a, b} {
		h.run("connect", writer.addr()).ok()
		h.log("follow", "--wait", "--writer", writer.id).ok()
	}
	writer.stop()
	a.stop()
	a.start().run("connect", b.addr()).ok()
	waited := a.log("follow", "--wait", "--timeout", "60s")
	require.Contains(t, waited.ok(), "caught up at LSN 10")
	require.Contains(t, waited.stderr, "No writer is in reach")
}

func TestRemovingALogAndReadingAFewRecords(t *testing.T) {
	t.Parallel()
	nodes := startNodes(t, 2)
	writer, follower := nodes[0], nodes[1]
	writer.log("create").ok()
	writer.appendLines(numbered("r", 1, 10))
	follower.follow(writer, writer)
	require.Equal(t, numbered("r", 4, 6), follower.log("read", "--start", "4", "--count", "3").ok())
	require.Equal(t, numbered("r", 1, 10), follower.log("read", "--follow", "--count", "10").ok())
	follower.log("read", "--count", "0").fails("--count")

	writer.log("remove").fails("writer", "--force")
	require.Equal(t, "Removed log blocks\n", follower.log("remove").ok())
	require.Empty(t, writer.logStatus().Slots)
	follower.log("remove").fails("no log")
	writer.log("remove", "--force").ok()
	for _, h := range nodes {
		h.stop()
		h.start().log("status").fails("no log")
		copies, _ := filepath.Glob(filepath.Join(h.dir, "data", "logs", "*blocks*"))
		require.Empty(t, copies)
	}
}

func TestReplicatedAppendOutlivesItsWriter(t *testing.T) {
	t.Parallel()
	nodes := startNodes(t, 3)
	writer, replica, heir := nodes[0], nodes[1], nodes[2]
	writer.log("create", "--writer", replica.id, "--writer", heir.id).ok()
	heir.follow(writer, nodes...)
	heir.stop()
	writer.pipe("r1", "log", "append", "blocks", "--replicas", "1", "--timeout", "200ms").fails("bookmark 1:1", "0 of 1")
	replica.follow(writer, nodes...)
	require.Equal(t, "1:10", writer.appendLines(numbered("r", 2, 10), "--replicas", "1"))
	writer.daemon.kill()

	heir.start().run("connect", replica.addr()).ok()
	require.Contains(t, heir.log("promote").ok(), "took 10 records from "+replica.id)
	require.Equal(t, numbered("r", 1, 10), heir.log("read").ok())
}
