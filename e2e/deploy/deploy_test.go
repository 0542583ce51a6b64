// Package deploy checks the files of "foggara testnet init --compose
// --kubernetes" with the engines' own parsers and types. It is a module of its
// own because those are large. Only TestPodman starts containers.
package deploy

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/types"
	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	kjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

var nodes = []string{"v0", "v1", "f0"}

func newTestnet(t *testing.T) (binary, dir string) {
	bin, dir := t.TempDir(), filepath.Join(t.TempDir(), "net")
	binary = os.Getenv("FOGGARA_E2E_BINARY")
	if binary == "" {
		binary = filepath.Join(bin, "foggara")
		build := exec.Command("go", "build", "-C", "../..", "-o", binary, "./cmd/foggara")
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		run(t, build)
	}
	run(t, exec.Command(binary, "testnet", "init", "--dir", dir, "--validators", "2", "--followers", "1", "--compose", "--kubernetes"))
	return binary, dir
}

func TestDeploymentFiles(t *testing.T) {
	binary, dir := newTestnet(t)
	var entrypoint []string
	var mounted map[string][]byte
	t.Run("Dockerfile", func(t *testing.T) { entrypoint = checkDockerfile(t, dir) })
	t.Run("Compose", func(t *testing.T) { checkCompose(t, dir) })
	t.Run("Kubernetes", func(t *testing.T) { mounted = checkKubernetes(t, dir) })
	t.Run("Entrypoint", func(t *testing.T) { checkEntrypoint(t, binary, dir, entrypoint, mounted) })
}

func run(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

func read(t *testing.T, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return data
}

// checkDockerfile returns the image's entrypoint.
func checkDockerfile(t *testing.T, dir string) (entrypoint []string) {
	parsed, err := parser.Parse(bytes.NewReader(read(t, dir, "Dockerfile")))
	require.NoError(t, err)
	require.Empty(t, parsed.Warnings)
	stages, _, err := instructions.Parse(parsed.AST, nil)
	require.NoError(t, err)
	require.Len(t, stages, 4)

	_, version, _ := strings.Cut(stages[0].BaseName, "golang:")
	require.Contains(t, string(read(t, "../../go.mod")), "\ngo "+version+".", "the image must have the module's Go")
	require.Equal(t, "scratch", stages[3].BaseName)
	for _, command := range stages[3].Commands {
		if c, ok := command.(*instructions.EntrypointCommand); ok {
			entrypoint = c.CmdLine
		}
	}
	require.NotEmpty(t, entrypoint)
	return entrypoint
}

func checkCompose(t *testing.T, dir string) {
	project, err := loader.LoadWithContext(t.Context(), types.ConfigDetails{
		WorkingDir:  dir,
		ConfigFiles: types.ToConfigFiles([]string{filepath.Join(dir, "compose.yaml")}),
	})
	require.NoError(t, err)
	require.ElementsMatch(t, nodes, project.ServiceNames())
	for name, service := range project.Services {
		require.Equal(t, types.HealthCheckTest{"CMD", "foggara", "status"}, service.HealthCheck.Test)
		require.Len(t, service.Secrets, 1)
		require.Equal(t, filepath.Join(dir, name, "node.key"), project.Secrets[service.Secrets[0].Source].File)
		for _, config := range service.Configs {
			require.Equal(t, filepath.Join(dir, name, filepath.Base(config.Target)), project.Configs[config.Source].File)
			require.FileExists(t, project.Configs[config.Source].File)
		}
		require.Contains(t, string(read(t, dir, name, "config.toml")), "/dns4/"+name+"/udp/4747/")
	}
}

// checkKubernetes returns the files that would be mounted in v0's container.
func checkKubernetes(t *testing.T, dir string) map[string][]byte {
	secrets, configs := map[string]*corev1.Secret{}, map[string]*corev1.ConfigMap{}
	services, sets := map[string]*corev1.Service{}, map[string]*appsv1.StatefulSet{}
	for _, file := range []string{"secrets.yaml", "nodes.yaml"} {
		documents := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(read(t, dir, "kubernetes", file))))
		for {
			document, err := documents.Read()
			if errors.Is(err, io.EOF) {
				break
			}
			require.NoError(t, err)
			var head corev1.Namespace
			require.NoError(t, yaml.Unmarshal(document, &head))
			require.Empty(t, validation.IsDNS1035Label(head.Name))
			switch head.APIVersion + " " + head.Kind + " in " + file {
			case "v1 Secret in secrets.yaml":
				secrets[head.Name] = strict[corev1.Secret](t, document)
			case "v1 ConfigMap in nodes.yaml":
				configs[head.Name] = strict[corev1.ConfigMap](t, document)
			case "v1 Service in nodes.yaml":
				services[head.Name] = strict[corev1.Service](t, document)
			case "apps/v1 StatefulSet in nodes.yaml":
				sets[head.Name] = strict[appsv1.StatefulSet](t, document)
			default:
				t.Fatalf("unexpected %s in %s", head.Kind, file)
			}
		}
	}
	require.Len(t, sets, len(nodes))

	mounted := map[string][]byte{}
	for _, name := range nodes {
		pod := sets[name].Spec.Template
		require.True(t, labels.SelectorFromSet(services[name].Spec.Selector).Matches(labels.Set(pod.Labels)))
		require.Equal(t, pod.Labels, sets[name].Spec.Selector.MatchLabels)
		require.Equal(t, []string{"foggara", "status"}, pod.Spec.Containers[0].ReadinessProbe.Exec.Command)
		sources := pod.Spec.Volumes[0].Projected.Sources
		secret, config := secrets[sources[0].Secret.Name], configs[sources[1].ConfigMap.Name]
		require.Equal(t, map[string][]byte{"node.key": read(t, dir, name, "node.key")}, secret.Data)
		require.NotContains(t, config.BinaryData, "node.key")
		for file, data := range config.BinaryData {
			require.Equal(t, read(t, dir, name, file), data)
		}
		if name == "v0" {
			mounted = config.BinaryData
			mounted["node.key"] = secret.Data["node.key"]
		}
	}
	return mounted
}

// strict decodes as the API server does with field validation on.
func strict[T any](t *testing.T, document []byte) *T {
	data, err := yaml.YAMLToJSONStrict(document)
	require.NoError(t, err)
	object := new(T)
	unknown, err := kjson.UnmarshalStrict(data, object)
	require.NoError(t, err)
	require.Empty(t, unknown)
	return object
}

// checkEntrypoint runs the image's entrypoint on this machine, twice on one volume,
// and the readiness command against the node that it starts.
func checkEntrypoint(t *testing.T, binary, dir string, entrypoint []string, mounted map[string][]byte) {
	if runtime.GOOS != "linux" {
		t.Skip("the entrypoint is for a Linux image")
	}
	// Not t.TempDir: as root it changes user, who must be able to get in.
	root, err := os.MkdirTemp("", "foggara-entrypoint-")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	require.NoError(t, os.Chmod(root, 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(root, "foggara"), read(t, binary), 0o755))
	silent, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	nowhere := fmt.Appendf(nil, "/ip4/127.0.0.1/udp/%d/quic-v1", silent.LocalAddr().(*net.UDPAddr).Port)
	for file, data := range mounted {
		// The node must not look up or dial the other containers' names from here.
		data = regexp.MustCompile(`/dns4/\w+/\w+/4747(/quic-v1)?`).ReplaceAll(data, nowhere)
		require.NotContains(t, string(data), "/dns")
		require.NoError(t, os.WriteFile(filepath.Join(root, file), data, 0o400))
	}
	home := filepath.Join(root, "volume", "home")
	start := func() *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), filepath.Join(root, entrypoint[0]), slices.Concat(entrypoint[1:], []string{"--listen", "/ip4/127.0.0.1/udp/0/quic-v1"})...)
		cmd.Env = []string{"FOGGARA_HOME=" + home, "FOGGARA_FILES=" + root}
		return cmd
	}
	want := run(t, exec.Command(binary, "id", "--home", filepath.Join(dir, "v0")))
	for range 2 {
		node := start()
		node.Stderr = t.Output()
		require.NoError(t, node.Start())
		require.Eventually(t, func() bool { return exec.Command(binary, "status", "--home", home).Run() == nil }, time.Minute, 50*time.Millisecond)
		require.Equal(t, want, run(t, exec.Command(binary, "id", "--home", home)))
		require.NoError(t, node.Process.Signal(os.Interrupt))
		require.NoError(t, node.Wait())
	}

	require.NoError(t, os.Remove(filepath.Join(root, "node.key")))
	require.NoError(t, os.WriteFile(filepath.Join(root, "node.key"), read(t, dir, "v1", "node.key"), 0o400))
	out, err := start().CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(out), "another node")
	require.Equal(t, mounted["node.key"], read(t, home, "node.key"))
}
