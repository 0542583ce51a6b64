package e2e

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// patience bounds every wait. Only a failing test uses it up.
const patience = 90 * time.Second

var (
	binary string
	// spawning is read-locked while a process starts.
	spawning sync.RWMutex
)

func TestMain(m *testing.M) { os.Exit(buildAndRun(m)) }

func buildAndRun(m *testing.M) int {
	dir, err := os.MkdirTemp("", "foggara-e2e")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer os.RemoveAll(dir)
	// A command without --home must never reach the user's own node.
	os.Setenv("FOGGARA_HOME", filepath.Join(dir, "unused"))

	if binary = os.Getenv("FOGGARA_E2E_BINARY"); binary == "" {
		binary = filepath.Join(dir, "foggara.exe") // Windows needs the suffix, and others ignore it
		build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", binary, "../cmd/foggara")
		if out, err := build.CombinedOutput(); err != nil {
			fmt.Fprintf(os.Stderr, "cannot build foggara: %v\n%s", err, out)
			return 1
		}
	}
	// These tests mostly wait for timeouts, so more run at once than there are cores.
	_ = flag.Set("test.parallel", "6")
	flag.Parse()
	return m.Run()
}

// dependOnSources lists the source directories. The test cache notes that, and
// so does not reuse a result after the binary's code has changed.
var dependOnSources = sync.OnceFunc(func() {
	for _, dir := range []string{"api", "cmd", "internal", "node", "peerstore", "protocols", "testnet"} {
		_ = filepath.WalkDir(filepath.Join("..", dir), func(string, fs.DirEntry, error) error { return nil })
	}
})

// process is one run of the binary. It is killed at the end of its test.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr lockedBuffer
	done           chan struct{}
}

// spawn starts the binary in the background. stdin may be nil.
func spawn(t *testing.T, stdin io.Reader, args ...string) *process {
	t.Helper()
	return spawnCommand(t, stdin, exec.Command(binary, args...))
}

// spawnCommand is spawn for a command that wraps the binary.
func spawnCommand(t *testing.T, stdin io.Reader, cmd *exec.Cmd) *process {
	t.Helper()
	dependOnSources()
	p := &process{t: t, cmd: cmd, done: make(chan struct{})}
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = stdin, &p.stdout, &p.stderr
	p.cmd.WaitDelay = time.Second
	dieWithParent(p.cmd)
	spawning.RLock()
	err := p.cmd.Start()
	spawning.RUnlock()
	require.NoError(t, err)
	go func() {
		defer close(p.done)
		_ = p.cmd.Wait()
	}()
	t.Cleanup(p.kill)
	return p
}

func (p *process) String() string { return "foggara " + strings.Join(p.cmd.Args[1:], " ") }

func (p *process) exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *process) signal(sig os.Signal) {
	p.t.Helper()
	require.NoError(p.t, p.cmd.Process.Signal(sig), "%s\n%s", p, &p.stderr)
}

// kill sends SIGKILL and waits for the exit.
func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	<-p.done
}

// wait waits for the process to exit by itself.
func (p *process) wait() result {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.t.Fatalf("%s did not exit\n%s", p, &p.stderr)
	}
	return result{p.t, p.String(), p.stdout.String(), p.stderr.String(), p.cmd.ProcessState.ExitCode()}
}

// waitFor waits until the process has printed want on stdout.
func (p *process) waitFor(want string) {
	p.t.Helper()
	eventually(p.t, fmt.Sprintf("%s prints %q", p, want), func() bool {
		exited := p.exited()
		found := strings.Contains(p.stdout.String(), want)
		require.True(p.t, found || !exited, "%s exited without printing %q\n%s", p, want, &p.stderr)
		return found
	})
}

// run runs the binary to its end, with empty input.
func run(t *testing.T, args ...string) result {
	t.Helper()
	return spawn(t, nil, args...).wait()
}

// result is what a process left.
type result struct {
	t              *testing.T
	command        string
	stdout, stderr string
	code           int
}

// ok requires success, and returns stdout.
func (r result) ok() string {
	r.t.Helper()
	require.Zero(r.t, r.code, "%s\n%s", r.command, r.stderr)
	return r.stdout
}

// fails requires a non-zero exit and one line on stderr that has all the words.
func (r result) fails(words ...string) {
	r.t.Helper()
	require.Positive(r.t, r.code, "%s\n%s", r.command, r.stdout)
	require.Regexp(r.t, `^foggara: [^\n]+\n$`, r.stderr, r.command)
	for _, word := range words {
		require.Contains(r.t, r.stderr, word, r.command)
	}
}

// decode requires success, and parses stdout as one JSON object.
func decode[T any](r result) T {
	r.t.Helper()
	var value T
	require.NoError(r.t, json.Unmarshal([]byte(r.ok()), &value), "%s\n%s", r.command, r.stdout)
	return value
}

// decodeLines parses output that has one JSON object per line.
func decodeLines[T any](t *testing.T, output string) []T {
	t.Helper()
	var values []T
	for line := range strings.Lines(output) {
		var value T
		require.NoError(t, json.Unmarshal([]byte(line), &value))
		values = append(values, value)
	}
	return values
}

// eventually waits for a condition. It backs off, since most checks start a process.
func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := 10 * time.Millisecond; !done(); pause = min(2*pause, 500*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(pause)
	}
}

// writeFile writes a file in a new temporary directory, and returns its path.
func writeFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(content)
}

type lockedBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
