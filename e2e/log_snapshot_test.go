package e2e

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

type snapshotInfo struct {
	LSN, Bytes uint64
	SHA256     string
	Held       bool
}

func (h *home) snapshot(command string, args ...string) result {
	h.t.Helper()
	return h.run(append([]string{"log", "snapshot", command, "blocks"}, args...)...)
}

func TestALateFollowerStartsFromASnapshot(t *testing.T) {
	t.Parallel()
	nodes := startNodes(t, 3)
	writer, late, later := nodes[0], nodes[1], nodes[2]
	writer.log("create").ok()
	for i := 1; i < 30; i += 10 {
		writer.appendLines(numbered("r", i, i+9))
	}
	state, out := string(randomBytes(3<<20+5)), writeFile(t, "out", "kept")
	file := writeFile(t, "state", state)
	writer.snapshot("get", "--out", out).fails("not found")
	require.Equal(t, "kept", readFile(t, out))
	writer.snapshot("put", file, "--at", "31").fails("ends at LSN 30")
	writer.snapshot("put", filepath.Dir(file), "--at", "20").fails("directory")
	want := snapshotInfo{20, uint64(len(state)), fmt.Sprintf("%x", sha256.Sum256([]byte(state))), true}
	require.Equal(t, want, decode[snapshotInfo](writer.snapshot("put", file, "--at", "20", "--json")))
	writer.log("create", "--retain-bytes", "1").ok()
	writer.waitLog("pruning up to the snapshot", func(st logStatus) bool { return st.First == 21 })

	require.Contains(t, late.log("follow", "--wait", "--writer", writer.id, "--from", writer.addr()).stderr, "lacks records 1 to 20")
	late.snapshot("put", file, "--at", "20").fails("not the writer")
	require.Equal(t, want, decode[snapshotInfo](late.snapshot("get", "--out", out, "--json")))
	require.True(t, state == readFile(t, out))
	require.Equal(t, numbered("r", 21, 30), late.log("read", "--start", "21").ok())

	writer.stop()
	later.follow(late, writer)
	require.True(t, state == later.snapshot("get", "--out", "-").ok())
	require.Equal(t, []snapshotInfo{want}, decode[struct{ Snapshots []snapshotInfo }](later.snapshot("list", "--json")).Snapshots)
}
