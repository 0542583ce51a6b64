package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"
)

// releases are the commits that this tree must stay compatible with.
var releases = []*release{
	{commit: "f4486db"},
}

// release is a released commit, unpacked and built on first use.
type release struct {
	commit      string
	dir, binary string
	once        sync.Once
	err         error
}

// eachRelease runs a test against every release.
func eachRelease(t *testing.T, test func(*testing.T, *release)) {
	t.Parallel()
	dependOnSources()
	for _, r := range releases {
		t.Run(r.commit, func(t *testing.T) {
			if _, err := output("..", "git", "cat-file", "-e", r.commit); err != nil && os.Getenv("FOGGARA_NEED_RELEASES") == "" {
				t.Skip("the release is not in this checkout's history: ", err)
			}
			r.once.Do(func() { r.err = r.build() })
			require.NoError(t, r.err)
			test(t, r)
		})
	}
}

// build works in the same directory each time, since Go's build cache goes by path.
func (r *release) build() error {
	cache, err := output("..", "go", "env", "GOCACHE")
	if err != nil {
		return err
	}
	r.dir = filepath.Join(strings.TrimSpace(cache)+"-foggara-releases", r.commit)
	r.binary = filepath.Join(r.dir, "foggara.exe")
	if err := os.MkdirAll(r.dir, 0o755); err != nil {
		return err
	}
	lock := flock.New(r.dir + ".lock")
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()

	// The binary is written last, so it shows that the sources are whole.
	if _, err := os.Stat(r.binary); err != nil {
		if _, err := output("..", "git", "archive", "-o", r.dir+".tar", r.commit); err != nil {
			return err
		}
		defer os.Remove(r.dir + ".tar")
		if _, err := output(r.dir, "tar", "-xf", r.dir+".tar"); err != nil {
			return err
		}
	}
	_, err = output(r.dir, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", r.binary, "./cmd/foggara")
	return err
}

// output runs a tool in dir, and returns its stdout.
func output(dir, name string, args ...string) (string, error) {
	cmd := exec.Command(name, args...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return string(out), nil
}

// homeOf is a new directory whose commands and daemon that binary runs.
func homeOf(t *testing.T, binary string) *home {
	h := homeAt(t, filepath.Join(t.TempDir(), "home"))
	h.binary = binary
	return h
}

// validatorOf is homeOf with a validator key, which is in no set yet.
func validatorOf(t *testing.T, binary, name, scheme string) *home {
	h := homeOf(t, binary)
	h.name, h.keyFile = name, filepath.Join(t.TempDir(), "validator.key")
	h.key = decode[struct{ Key string }](h.run("key", "gen", "--scheme", scheme, "--out", h.keyFile, "--json")).Key
	return h
}

// fingerprint is that of a daemon which was started with --json.
func (h *home) fingerprint() string {
	h.t.Helper()
	h.daemon.waitFor("\n")
	sum := decodeLines[struct{ Fingerprint string }](h.t, h.daemon.stdout.String())[0].Fingerprint
	require.NotEmpty(h.t, sum)
	return sum
}
