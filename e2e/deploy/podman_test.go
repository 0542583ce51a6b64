package deploy

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// TestPodman replaces the image foggara:testnet and makes pods, so it runs only when asked.
func TestPodman(t *testing.T) {
	if os.Getenv("FOGGARA_PODMAN") == "" {
		t.Skip("set FOGGARA_PODMAN=1 to start containers with podman")
	}
	binary, dir := newTestnet(t)
	podman := func(args ...string) string { return run(t, exec.Command("podman", args...)) }
	context := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(context, "foggara"), read(t, binary), 0o755))
	podman("build", "-t", "foggara:testnet", "-f", filepath.Join(dir, "Dockerfile"), "--build-arg", "FROM=binary", context)

	// check uses the network, restarts its writer, and uses it again.
	check := func(t *testing.T, container func(node string) string) {
		foggara := func(node, input string, args ...string) string {
			in := []string{"exec", "-i", container(node), "foggara"}
			require.Eventually(t, func() bool { return exec.Command("podman", append(in, "status")...).Run() == nil }, time.Minute, time.Second)
			cmd := exec.Command("podman", append(in, args...)...)
			cmd.Stdin = strings.NewReader(input)
			return run(t, cmd)
		}
		foggara("v0", "before", "log", "append", "sample")
		podman("restart", container("v0"))
		foggara("v0", "", "validators", "wait", "--timeout", "1m")
		foggara("v0", "after", "log", "append", "sample")
		require.Equal(t, "before\nafter\n", foggara("f0", "", "log", "read", "sample", "--wait", "1:2", "--timeout", "1m"))
		require.Contains(t, podman("top", container("v0"), "user"), "65532")
	}
	t.Run("kube play", func(t *testing.T) {
		file := filepath.Join(dir, "podman.yaml")
		podman("kube", "play", file)
		defer podman("kube", "down", file)
		check(t, func(node string) string { return node + "-foggara" })
	})
	t.Run("compose", func(t *testing.T) {
		compose := []string{"compose", "-f", filepath.Join(dir, "compose.yaml")}
		podman(append(compose, "up", "-d")...)
		defer podman(append(compose, "down", "-v")...)
		check(t, func(node string) string { return "foggara-testnet-" + node + "-1" })
	})
	podman("volume", "rm", "v0-data", "v1-data", "f0-data")
}
