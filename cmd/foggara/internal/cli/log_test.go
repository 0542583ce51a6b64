package cli

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/socket"
)

func TestFollowTimesOutOnAFrozenDaemon(t *testing.T) {
	home := t.TempDir()
	frozen, err := socket.Listen(home)
	require.NoError(t, err)
	defer frozen.Close()

	_, stderr, code := invoke(t, "--home", home, "log", "follow", "blocks", "--wait", "--timeout", "1ms")
	require.Equal(t, 1, code)
	require.Contains(t, stderr, "did not answer in time")
}
