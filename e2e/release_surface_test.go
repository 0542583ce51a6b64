package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// surface is a set of things that a user's program can depend on. Each test
// takes it from both binaries, so nothing is listed by hand.
type surface map[string]bool

func (s surface) add(words ...string) { s[strings.Join(words, " ")] = true }

// addJSON adds the path and the type of every value.
func (s surface) addJSON(path string, value any) {
	s.add(path, fmt.Sprintf("%T", value))
	switch value := value.(type) {
	case map[string]any:
		for field, v := range value {
			s.addJSON(path+"."+field, v)
		}
	case []any:
		for _, v := range value {
			s.addJSON(path+"[]", v)
		}
	}
}

func (s surface) mustKeep(t *testing.T, released surface) {
	t.Helper()
	require.NotEmpty(t, released)
	gone := slices.DeleteFunc(slices.Sorted(maps.Keys(released)), func(item string) bool { return s[item] })
	assert.Empty(t, gone, "the release has these, and this tree does not")
}

// addCommands adds a command, its flags and its subcommands, as the shell's completion lists them.
func (s surface) addCommands(h *home, command ...string) {
	for _, prefix := range []string{"-", ""} {
		list := spawnCommand(h.t, nil, exec.Command(h.binary, slices.Concat([]string{"__complete"}, command, []string{prefix})...)).wait().ok()
		for line := range strings.Lines(list) {
			if word, _, described := strings.Cut(line, "\t"); described && word != "help" {
				path := append(slices.Clone(command), word)
				s.add(path...)
				if prefix == "" {
					s.addCommands(h, path...)
				}
			}
		}
	}
}

func TestReleasedCommandsAndFlagsAreKept(t *testing.T) {
	eachRelease(t, func(t *testing.T, r *release) {
		released, current := surface{}, surface{}
		released.addCommands(homeOf(t, r.binary))
		current.addCommands(homeOf(t, binary))
		require.Contains(t, released, "log follow --wait")
		current.mustKeep(t, released)
	})
}

// addMetrics adds each metric's type and label names.
func (s surface) addMetrics(t *testing.T, addr string) {
	res, err := http.Get("http://" + addr + "/metrics")
	require.NoError(t, err)
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	require.NoError(t, err)
	labelValue := regexp.MustCompile(`="(?:[^"\\]|\\.)*"`)
	for line := range strings.Lines(string(body)) {
		if strings.HasPrefix(line, "# TYPE foggara_") {
			s.add(strings.Fields(line)[2:]...)
		} else if strings.HasPrefix(line, "foggara_") {
			s.add(strings.Fields(labelValue.ReplaceAllString(line, ""))[0])
		}
	}
}

// outputs uses every command that prints JSON, and returns their fields and the daemon's metrics.
func outputs(t *testing.T, binary string) surface {
	s := surface{}
	use := func(h *home, line string, args ...string) {
		t.Helper()
		for _, value := range decodeLines[any](t, h.pipe("x", slices.Concat(strings.Fields(line), args, []string{"--json"})...).ok()) {
			s.addJSON(line+": ", value)
		}
	}
	a, b := validatorOf(t, binary, "a", "ed25519"), validatorOf(t, binary, "b", "ed25519")
	a.init(quic)
	b.init(quic)
	giveNetwork(validatorTable(a.name, a.key, "")+validatorTable(b.name, b.key, b.id), a, b)
	metrics := fmt.Sprint("127.0.0.1:", freePort(t))
	a.configure(fmt.Sprintf("[http]\nlisten = %q\n", metrics))

	file := func(name string) string { return filepath.Join(b.dir, name) }
	use(a, "version")
	use(a, "init")
	use(a, "key gen --out", file("key"))
	use(a, "key show", a.keyFile)
	use(a, "bind request --validator a --out", file("req"))
	use(a, "bind sign", file("req"), "--key", a.keyFile, "--out", file("sig"))
	use(a, "bind attach", file("req"), file("sig"))
	use(a, "bind --valid 90d --key", a.keyFile)
	use(b, "bind --pinned", b.key)
	use(a, "id")
	a.start("--json").daemon.waitFor("\n")
	s.addJSON("run: ", decodeLines[any](t, a.daemon.stdout.String())[0])
	waitMesh(b.start())

	for _, line := range []string{"validators wait", "validators", "status", "peers", "broadcast", "send b", "heads announce dag 01",
		"heads show dag", "heads watch dag --count 1", "heads topics", "heads announce other --none", "heads leave other"} {
		use(a, line)
	}
	use(b, "receive --count 2")
	use(b, "connect", a.addr())
	use(a, "log create blocks --retain-bytes 1000000 --writer", b.id)
	use(a, "log append blocks")
	use(b, "log follow blocks --wait", "--writer", a.id, "--writer", b.id, "--from", a.addr())
	a.waitLog("the follower has its slot", func(s logStatus) bool { return len(s.Slots) == 1 })
	for _, line := range []string{"log status blocks", "log list", "log read blocks", "log verify blocks"} {
		use(a, line)
	}
	// This series starts with the first announcement that comes by both paths.
	eventually(t, "a head is heard twice", func() bool {
		b.run("heads", "announce", "dag", fmt.Sprintf("%x", randomBytes(4))).ok()
		s.addMetrics(t, metrics)
		return s["foggara_heads_dropped_total counter"]
	})

	// Each writer appends alone, so that there is a fork to drop.
	b.stop()
	use(a, "log drop-slot blocks", b.id)
	a.appendLines("lost")
	a.stop()
	use(b.start(), "log promote blocks")
	b.appendLines("kept")
	a.start().waitLogState("diverged")
	use(a, "log resync blocks")
	use(b, "log prune blocks --to 1")
	use(a, "validators set", writeFile(t, "set.txt", a.key+"\n"))

	use(a, "testnet init --validators 2 --followers 1 --dir", file("net"))
	use(a, "testnet run", writeFile(t, "s.toml", `validators = 2
followers = 1
duration = "2s"
workload = [{ kind = "votes", every = "50ms" }, { kind = "log", every = "50ms" }]
event = [{ at = "1s", do = "heal" }]
expect = [{ that = "latency", of = "urgent", percentile = 50, below = "1m" }]
`), "--out", file("out"))
	var result any
	require.NoError(t, json.Unmarshal([]byte(readFile(t, file("out"), "result.json")), &result))
	s.addJSON("result.json: ", result)
	// These depend on the machine's load.
	maps.DeleteFunc(s, func(item string, _ bool) bool {
		return strings.Contains(item, ".warnings[]") || strings.Contains(item, ".drops.")
	})
	return s
}

func TestReleasedJSONFieldsAndMetricsAreKept(t *testing.T) {
	eachRelease(t, func(t *testing.T, r *release) {
		released := outputs(t, r.binary)
		require.Contains(t, released, "foggara_log_slot_connected{follower,log}")
		outputs(t, binary).mustKeep(t, released)
	})
}

// The Go API's test shows that each method is declared, and this one that it is served.
func TestReleasedAPIMethodsAreServed(t *testing.T) {
	eachRelease(t, func(t *testing.T, r *release) {
		files, err := filepath.Glob(filepath.Join(r.dir, "api/foggara/v1/foggarav1connect/*.go"))
		require.NoError(t, err)
		h := newHome(t, "--network", "e2e").start()
		var routes []string
		for _, file := range files {
			routes = append(routes, regexp.MustCompile(`/foggara\.v1\.\w+/\w+`).FindAllString(readFile(t, file), -1)...)
		}
		require.NotEmpty(t, routes)
		for _, route := range routes {
			// A method refuses this content type, and anything else is not found.
			res, err := h.client().Post("http://foggara"+route, "text/plain", nil)
			require.NoError(t, err)
			require.NoError(t, res.Body.Close())
			assert.NotEqual(t, http.StatusNotFound, res.StatusCode, route)
		}
	})
}

// Every key that the release's manual gives a default for is set to it.
func TestReleasedSettingsAreAccepted(t *testing.T) {
	eachRelease(t, func(t *testing.T, r *release) {
		_, manual, _ := strings.Cut(readFile(t, r.dir, "docs/configuration.md"), "\n## config.toml")
		rows := regexp.MustCompile("(?m)^\\| `(\\w+\\.\\w+)` \\| `?(\\d+|true|false|\"\\w+\")").FindAllStringSubmatch(manual, -1)
		require.Greater(t, len(rows), 20)
		h := homeOf(t, r.binary).init(quic, "--network", "e2e")
		for _, row := range rows {
			h.configure(row[1] + " = " + row[2] + "\n")
		}
		h.start().stop()
		h.binary = binary
		h.start().stop()
	})
}
