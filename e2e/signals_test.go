//go:build unix

package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/socket"
)

// peakMemory is the most that the process has had resident, in MiB. It is 0
// on systems that do not tell.
func peakMemory(p *process) int {
	if runtime.GOOS != "linux" {
		return 0
	}
	status := readFile(p.t, fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	kib, err := strconv.Atoi(regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindStringSubmatch(status)[1])
	require.NoError(p.t, err)
	return kib >> 10
}

func TestAFrozenValidatorCostsTheOthersNothing(t *testing.T) {
	t.Parallel()
	v := newValidators(t, 4, quic)
	sender, frozen := v[0], v[3]
	// A small queue lets a small flood show the bound.
	sender.configure("[messages]\nqueue_bytes = '4MiB'\n")
	startMesh(v...)
	before := peakMemory(sender.daemon)
	frozen.daemon.signal(syscall.SIGSTOP)

	// Many times what its queue, its window and the sockets can hold.
	const floodMiB = 96
	line := append(bytes.Repeat([]byte("x"), 1<<20), '\n')
	parts := make([]io.Reader, floodMiB)
	for i := range parts {
		parts[i] = bytes.NewReader(line)
	}
	flood := sender.spawn(io.MultiReader(parts...), "broadcast", "--json", "--lines", "--lane", "bulk", "--to", frozen.name)

	var sent string
	for round := range 3 {
		votes := numbered(fmt.Sprint("vote ", round, "."), 1, 2000)
		require.Subset(t, []string{frozen.key}, sender.broadcast(votes, "--lines").FailedValidators)
		sent += votes
	}
	result := decode[counts](flood.wait())
	require.Equal(t, floodMiB, result.Delivered+result.Failed)
	require.Greater(t, result.Failed, floodMiB/2)
	require.Equal(t, []string{frozen.key}, result.FailedValidators)
	require.Less(t, peakMemory(sender.daemon)-before, floodMiB*2/3, "MiB gained by the sender")

	sender.waitState(frozen.key, "unreachable")
	require.Equal(t, counts{4, 2, 1, 1, []string{frozen.key}}, sender.broadcast("last"))
	sender.pipe("hello", "send", frozen.name).fails("reachable")
	for _, h := range v[1:3] {
		require.Equal(t, sent+"last\n", payloadLines(h.receive(6001)))
	}

	frozen.daemon.signal(syscall.SIGCONT)
	sender.waitState(frozen.key, "reachable")
}

func TestAReceiveThatIsCutShortSwallowsNothing(t *testing.T) {
	t.Parallel()
	v := startValidators(t, 2)
	from, to := v[0], v[1]

	// A steady flow, so that every end finds messages under way.
	feed, input, err := os.Pipe()
	require.NoError(t, err)
	defer feed.Close()
	sending := from.spawn(feed, "broadcast", "--json", "--lines", "--to", to.name)
	sent := 0
	sendUntil := func(what string, done func() bool) {
		trickle(t, what, done, func() {
			_, err := io.WriteString(input, numbered("m", sent+1, sent+5))
			require.NoError(t, err)
			sent += 5
		})
	}

	var got []message
	for _, sig := range []os.Signal{syscall.SIGINT, nil, syscall.SIGTERM, nil, syscall.SIGINT, nil} {
		args := []string{"receive", "--json"}
		if sig == nil {
			args = append(args, "--timeout", "50ms")
		}
		p := to.spawn(nil, args...)
		if sig != nil {
			sendUntil("receive prints", func() bool { return p.exited() || p.stdout.String() != "" })
			p.signal(sig)
		}
		sendUntil("receive exits", p.exited)
		got = append(got, decodeLines[message](t, p.wait().ok())...)
	}
	require.NoError(t, input.Close())
	require.Equal(t, sent, decode[counts](sending.wait()).Delivered)
	got = append(got, to.receive(sent-len(got))...)
	require.Equal(t, numbered("m", 1, sent), payloadLines(got))

	// One that dies while it waits frees its lanes, and takes nothing later.
	p := to.spawn(nil, "receive", "--count", "2")
	from.pipe("one", "send", to.name).ok()
	p.waitFor("one")
	to.run("receive", "--lane", "bulk", "--count", "0").fails("lane")
	p.kill()
	eventually(t, "the lanes are free", func() bool { return to.run("receive", "--count", "0").code == 0 })
	from.pipe("two", "send", to.name).ok()
	p = to.spawn(nil, "receive", "--count", "2")
	p.waitFor("two")
	p.signal(syscall.SIGINT)
	p.wait().fails("interrupted after 1 of 2")
}

func TestTheDaemonStopsCleanlyUnderItsClients(t *testing.T) {
	t.Parallel()
	h := newHome(t, "--network", "e2e")
	for i, sig := range []os.Signal{syscall.SIGINT, syscall.SIGTERM} {
		h.start()
		h.daemon.waitFor(h.addr())
		h.run("log", "create", "blocks").ok()
		h.pipe(fmt.Sprint("record", i), "log", "append", "blocks").ok()
		reader := h.spawn(nil, "log", "read", "blocks", "--follow")
		reader.waitFor(fmt.Sprint("record", i))

		h.daemon.signal(sig)
		h.daemon.wait().ok()
		reader.wait().fails("daemon")
		h.run("status").fails("no daemon is running")
	}
}

func TestTheDaemonOutlivesTheReaderOfItsLog(t *testing.T) {
	t.Parallel()
	h := newHome(t, "--network", "e2e")
	// The shell's stdin is a pipe that nobody reads, and becomes the daemon's stderr.
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer writer.Close()
	require.NoError(t, reader.Close())
	h.daemon = spawnCommand(t, writer, exec.Command("sh", "-c", `exec "$@" 2>&0`, "sh", binary, "--home", h.dir, "run"))
	h.daemon.waitFor(h.addr())
	h.daemon.signal(syscall.SIGINT)
	h.daemon.wait().ok()
}

func TestNothingOutsideStopsTheDaemon(t *testing.T) {
	t.Parallel()
	h := newHome(t, "--network", "e2e")
	// A full pipe, which becomes both of the daemon's outputs.
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer reader.Close()
	defer writer.Close()
	require.NoError(t, writer.SetWriteDeadline(time.Now().Add(200*time.Millisecond)))
	_, err = writer.Write(make([]byte, 4<<20))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	h.daemon = spawnCommand(t, writer, exec.Command("sh", "-c", `exec "$@" 1>&0 2>&0`, "sh", binary, "--home", h.dir, "run", "--log-level", "debug"))
	h.waitServing()

	h.daemon.signal(syscall.SIGHUP)
	require.NoError(t, os.Remove(socket.Path(h.dir)))
	h.waitServing()
	h.run("log", "create", "blocks").ok()
	h.pipe("record", "log", "append", "blocks").ok()
	h.stop()
}

func TestTinyItemsCostTheDaemonLittle(t *testing.T) {
	t.Parallel()
	h := newHome(t, "--network", "e2e").start()
	for _, call := range []string{"MessagesService/Broadcast", "LogService/Append", "ValidatorsService/SetValidators", "HeadsService/Announce"} {
		for _, item := range []string{"\x0a\x00", "\x12\x00"} {
			res, err := h.client().Post("http://foggara/foggara.v1."+call, "application/proto", strings.NewReader(strings.Repeat(item, 16<<20)))
			require.NoError(t, err)
			require.NoError(t, res.Body.Close())
			require.Equal(t, http.StatusBadRequest, res.StatusCode, call)
		}
	}
	t.Log("peak MiB:", peakMemory(h.daemon))
	require.Less(t, peakMemory(h.daemon), 400)
}

// trickle calls step every millisecond or so, until done.
func trickle(t *testing.T, what string, done func() bool, step func()) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting until %s", what)
		step()
	}
}
