package cli

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheHomeIsTheFlagThenTheVariableThenTheDefault(t *testing.T) {
	user, variable, flag := t.TempDir(), t.TempDir(), t.TempDir()
	requireHome := func(want string, args ...string) {
		t.Helper()
		_, stderr, _ := invoke(t, args...)
		require.Contains(t, stderr, "no daemon is running in "+want+":")
	}
	t.Setenv("HOME", user)
	t.Setenv("USERPROFILE", user)
	t.Setenv("FOGGARA_HOME", "")
	requireHome(filepath.Join(user, ".foggara"), "status")
	t.Setenv("FOGGARA_HOME", variable)
	requireHome(variable, "status")
	requireHome(flag, "--json", "--home", flag, "status")
	requireHome(flag, "send", "--home="+flag, "val0", "--json")
}
