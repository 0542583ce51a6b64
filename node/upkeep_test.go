package node

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestADeletedLockIsTakenAgain(t *testing.T) {
	simulate(t, 0, func(t *testing.T, w *world) {
		cfg := w.machine(0)
		cfg.Home = t.TempDir()
		n := start(t, cfg)
		require.NoError(t, os.Remove(n.home.path(lockName)))
		time.Sleep(2 * upkeepInterval)
		_, err := New(t.Context(), cfg)
		require.ErrorIs(t, err, ErrHomeInUse)
	})
}

func TestOpenFilesWarning(t *testing.T) {
	require.Empty(t, openFilesWarning(0, 0))
	require.Empty(t, openFilesWarning(900, 1024))
	require.Contains(t, openFilesWarning(1000, 1024), "ulimit -n")
}
