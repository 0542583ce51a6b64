package atomicfile

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCreateKeepsAndWriteReplaces(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	holds := func(want string) {
		got, err := os.ReadFile(path)
		require.NoError(t, err)
		require.Equal(t, want, string(got))
		entries, err := os.ReadDir(dir)
		require.NoError(t, err)
		require.Len(t, entries, 1, "no temporary file stays")
	}
	require.NoError(t, Create(path, []byte("one"), 0o600))
	require.ErrorIs(t, Create(path, []byte("two"), 0o600), fs.ErrExist)
	holds("one")
	require.NoError(t, Write(path, []byte("three"), 0o600))
	holds("three")
}
