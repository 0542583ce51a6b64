package e2e

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheDocumentedNodeJSClientStreamsBothWays(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("node"); err != nil {
		t.Skip("Node.js is not installed")
	}
	_, program, found := strings.Cut(readFile(t, "../docs/api.md"), "```js")
	require.True(t, found)
	program, _, _ = strings.Cut(program, "```")

	v := startValidators(t, 2)
	client := exec.Command("node", writeFile(t, "echo.mjs", program), "control.sock")
	client.Dir = v[1].dir
	echo := spawnCommand(t, nil, client)

	// More than its first credit.
	v[0].broadcast(numbered("vote ", 1, 1000), "--lines")
	echo.waitFor("delivered")
	require.Equal(t, numbered("VOTE ", 1, 1000), payloadLines(v[0].receive(1000)))
}
