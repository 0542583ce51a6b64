//go:build unix

package socket

import (
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func longHome(t *testing.T) string {
	home := filepath.Join(t.TempDir(), strings.Repeat("a long name ", 15), strings.Repeat("x", 200))
	require.NoError(t, os.MkdirAll(home, 0o755))
	return home
}

func requireAnswers(t *testing.T, l net.Listener, home string) {
	t.Helper()
	client, err := Dial(t.Context(), home)
	require.NoError(t, err)
	_, err = client.Write([]byte("hello"))
	require.NoError(t, err)
	require.NoError(t, client.Close())
	server, err := l.Accept()
	require.NoError(t, err)
	defer server.Close()
	got, err := io.ReadAll(server)
	require.NoError(t, err)
	require.Equal(t, "hello", string(got))
}

func TestAnyHomeGetsAPrivateSocket(t *testing.T) {
	t.Chdir(t.TempDir())
	homes := []string{longHome(t), "@relative"}
	// Both sides of the limit, for the socket and for its hidden first name.
	for base, n := t.TempDir(), 70; n < 112; n++ {
		homes = append(homes, filepath.Join(base, strings.Repeat("h", max(1, n-len(base)))))
	}
	for _, home := range homes {
		require.NoError(t, os.MkdirAll(home, 0o755))
		l, err := Listen(home)
		require.NoError(t, err)
		info, err := os.Lstat(Path(home))
		require.NoError(t, err)
		require.Equal(t, fs.ModeSocket|0o600, info.Mode())
		requireAnswers(t, l, home)

		require.NoError(t, l.Close())
		left, err := os.ReadDir(home)
		require.NoError(t, err)
		require.Empty(t, left)
	}
}

func TestALinkReachesALongPathWithoutProc(t *testing.T) {
	home := longHome(t)
	l, err := Listen(home)
	require.NoError(t, err)
	defer l.Close()
	t.Setenv("TMPDIR", home) // too long to be of use

	var used string
	require.NoError(t, throughSymlink(Path(home), func(path string) error {
		used = path
		conn, err := net.Dial("unix", path)
		if err != nil {
			return err
		}
		return conn.Close()
	}))
	require.NoDirExists(t, filepath.Dir(filepath.Dir(used)))
	require.FileExists(t, Path(home))
}

func TestAStaleSocketIsReplacedAndALiveOneIsNot(t *testing.T) {
	home := longHome(t)
	first, err := Listen(home)
	require.NoError(t, err)
	_, err = Listen(home)
	require.ErrorIs(t, err, ErrInUse)

	// As after SIGKILL: nobody listens, and the file stays.
	require.NoError(t, first.(*listener).current.Close())
	_, err = Dial(t.Context(), home)
	require.ErrorIs(t, err, ErrNotRunning)

	second, err := Listen(home)
	require.NoError(t, err)
	defer second.Close()
	requireAnswers(t, second, home)
}

func TestAnotherFileInItsPlaceIsKept(t *testing.T) {
	home := t.TempDir()
	require.NoError(t, os.WriteFile(Path(home), []byte("notes"), 0o600))
	_, err := Listen(home)
	require.ErrorContains(t, err, "is not a socket")
	kept, err := os.ReadFile(Path(home))
	require.NoError(t, err)
	require.Equal(t, "notes", string(kept))
}

func TestAMissingHomeHasNoDaemon(t *testing.T) {
	for _, parent := range []string{t.TempDir(), longHome(t)} {
		_, err := Dial(t.Context(), filepath.Join(parent, "missing"))
		require.ErrorIs(t, err, ErrNotRunning)
	}
}

func TestADeletedSocketComesBack(t *testing.T) {
	home := t.TempDir()
	l, err := Listen(home)
	require.NoError(t, err)
	accepted := make(chan error)
	go func() {
		conn, err := l.Accept()
		if err == nil {
			err = conn.Close()
		}
		accepted <- err
	}()
	require.NoError(t, os.Remove(Path(home)))
	require.Eventually(t, func() bool {
		conn, err := Dial(t.Context(), home)
		return err == nil && conn.Close() == nil
	}, time.Minute, checkInterval/4)
	require.NoError(t, <-accepted)
	require.NoError(t, l.Close())
	require.NoFileExists(t, Path(home))
}
