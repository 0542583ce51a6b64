package cli

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestATildeIsTheUsersHome(t *testing.T) {
	user := t.TempDir()
	t.Chdir(t.TempDir())
	t.Setenv("HOME", user)
	t.Setenv("USERPROFILE", user)
	t.Setenv("FOGGARA_HOME", "~/variable")
	for _, args := range [][]string{{"init", "--home=~/flag"}, {"init"}, {"key", "gen", "--out=~/key.pem"}} {
		_, stderr, code := invoke(t, args...)
		require.Zero(t, code, stderr)
	}
	for _, name := range []string{"flag/node.key", "variable/node.key", "key.pem"} {
		require.FileExists(t, filepath.Join(user, name))
	}
	_, stderr, _ := invoke(t, "init", "--home=~other/x")
	require.Contains(t, stderr, "write the whole path")
	made, err := os.ReadDir(".")
	require.NoError(t, err)
	require.Empty(t, made)
}
