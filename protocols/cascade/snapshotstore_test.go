package cascade

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/protocols/cascade/internal/snapshot"
)

func TestDamagedSnapshotIsRefusedOrFetchedAgain(t *testing.T) {
	writer := realWriter(t, Config{})
	mustAppend(t, writer, nil)
	state := appState("s", 8*snapshot.ChunkSize)
	_, err := writer.PutSnapshot(t.Context(), 1, bytes.NewReader(state))
	require.NoError(t, err)
	l := realFollower(t, writer, Config{Dir: t.TempDir()}, nil)
	read := func() ([]byte, error) {
		r, err := l.OpenSnapshot(t.Context())
		require.NoError(t, err)
		defer r.Close()
		return io.ReadAll(r)
	}
	_, err = read()
	require.NoError(t, err)

	editFile(t, l, "snapshots/*", flipMiddle)
	_, err = read()
	require.ErrorIs(t, err, ErrDamaged)
	before := l.Status().Snapshots.ReceivedBytes
	got, err := read()
	require.NoError(t, err)
	require.True(t, bytes.Equal(state, got))
	require.EqualValues(t, snapshot.ChunkSize, l.Status().Snapshots.ReceivedBytes-before, "only the bad chunk")

	require.NoError(t, l.svc.Close())
	paths, _ := filepath.Glob(l.path("snapshots/*"))
	for _, size := range []int64{100_000, 0} {
		require.NoError(t, os.Truncate(paths[0], size))
		_, err = New(l.svc.host, nil, l.node)
		require.ErrorIs(t, err, ErrDamaged)
		require.ErrorContains(t, err, paths[0])
	}
}
