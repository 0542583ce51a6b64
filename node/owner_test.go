//go:build unix

package node

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRootDoesNotLeaveItsFilesInAnotherUsersHome(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can write to another user's home")
	}
	network, keys := newNetwork(t, 1)
	home, err := InitHome(t.TempDir(), InitOptions{Network: network, Listen: loopback()})
	require.NoError(t, err)
	if err := os.Chown(home.Dir(), 65534, 65534); err != nil {
		t.Skip("there is no other user:", err)
	}
	require.ErrorContains(t, home.ClaimPin(keys[0].Key()), "belongs to another user")
	require.NoFileExists(t, filepath.Join(home.Dir(), claimName))
	require.NoDirExists(t, filepath.Join(home.Dir(), dataName))
}
