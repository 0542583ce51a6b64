package e2e

import (
	"encoding/csv"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// initTestnet runs testnet init, and returns the directory and its homes.
func initTestnet(t *testing.T, args ...string) (string, []*home) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "net")
	type node struct{ Name, Home, PeerID, Validator string }
	var homes []*home
	for _, n := range decode[struct{ Nodes []node }](run(t, append([]string{"testnet", "init", "--json", "--dir", dir}, args...)...)).Nodes {
		h := homeAt(t, n.Home)
		h.name, h.id, h.key = n.Name, n.PeerID, n.Validator
		homes = append(homes, h)
	}
	return dir, homes
}

// printed returns the arguments of the command that the testnet suggests.
func printed(t *testing.T, net *process, subcommand string) []string {
	t.Helper()
	match := regexp.MustCompile(regexp.QuoteMeta(filepath.Base(binary)) + ` (` + subcommand + ` .*)`).FindStringSubmatch(net.stdout.String())
	require.NotNil(t, match, "%s", &net.stdout)
	return strings.Fields(match[1])
}

func TestTestnetShowsTrafficAndItsPrintedCommandsWork(t *testing.T) {
	net := spawn(t, nil, "testnet")
	net.waitFor("log tree: v0 -> ")
	for _, row := range []string{
		`v3 12D3\w+ peers=[1-6] reaches=3/3 msg/s=[1-9]\d* latency=[\d.]+ms`,
		`f2 12D3\w+ peers=[1-6] reaches=- msg/s=[1-9]\d* latency=[\d.]+ms records=[1-9]\d* lag=\d+`,
	} {
		eventually(t, "a line like "+row, func() bool { return regexp.MustCompile(row).MatchString(net.stdout.String()) })
	}

	spawn(t, strings.NewReader("hello\x1b[2J\n"), printed(t, net, "broadcast")...).wait().ok()
	net.waitFor(`v3 received from v0 (urgent): hello\x1b[2J`)
	spawn(t, nil, printed(t, net, "log")...).waitFor("sample-")

	join := printed(t, net, "run")
	guest := homeAt(t, join[2]).start(join[3:]...)
	require.Len(t, guest.status().Addrs, 1)
	require.Contains(t, guest.status().Addrs[0], "/ip4/127.0.0.1/")
	guest.run("log", "read", "sample", "--wait", "1:1").ok()
	guest.stop()

	run(t, printed(t, net, "testnet")...).ok()
	net.waitFor(" down\n")

	net.signal(os.Interrupt)
	out := net.wait()
	require.NotContains(t, out.ok(), "\x1b")
	require.Empty(t, out.stderr)
	require.NoDirExists(t, filepath.Dir(guest.dir))
}

func TestTestnetFaultsByHand(t *testing.T) {
	t.Parallel()
	dir, homes := initTestnet(t, "--validators", "3", "--followers", "0")
	v0, v1, v2 := homes[0], homes[1], homes[2]
	fault := func(args ...string) result { return run(t, append([]string{"testnet", "--dir", dir}, args...)...) }
	fault("heal").fails("no testnet runs")

	net := spawn(t, nil, "testnet", "--dir", dir, "--idle", "--latency", "150ms", "--bandwidth", "10Mbit")
	net.waitFor("Ctrl-C")
	waitMesh(homes...)
	run(t, "testnet", "--dir", dir).fails("in use")
	run(t, "testnet", "heal", "--dir", v0.dir).fails("no testnet runs")
	fault("crash", "v7").fails(`"v7"`)

	began := time.Now()
	v0.pipe("first", "send", v1.key).ok()
	require.Equal(t, []message{{v0.key, "urgent", []byte("first")}}, v1.receive(1))
	require.GreaterOrEqual(t, time.Since(began), 150*time.Millisecond)

	fault("crash", "v1").ok()
	v1.run("status").fails()
	fault("partition", "v0,", "v1").fails("commas and no spaces")
	fault("partition", "v0,v1", "v2").ok()
	v0.waitState(v1.key, "unreachable")
	v0.waitState(v2.key, "unreachable")
	fault("restart", "v1").ok()
	v0.waitState(v1.key, "reachable")
	require.Equal(t, 1, v0.status().ReachableValidators)
	fault("heal").ok()
	waitMesh(homes...)
	v1.pipe("second", "send", v2.key).ok()
	require.Equal(t, []message{{v1.key, "urgent", []byte("second")}}, v2.receive(1))

	net.signal(syscall.SIGTERM)
	net.wait().ok()
	require.DirExists(t, v0.dir)
}

func TestTestnetInitWritesHomesThatRunAsDaemonsOrTogether(t *testing.T) {
	dir, homes := initTestnet(t, "--validators", "2", "--followers", "1")
	key := readFile(t, homes[0].dir, "node.key")
	run(t, "testnet", "init", "--dir", dir).fails("never overwritten")
	require.Equal(t, key, readFile(t, homes[0].dir, "node.key"))
	require.Contains(t, run(t, "key", "show", filepath.Join(homes[0].dir, "validator.key")).ok(), homes[0].key)

	startAll(homes...)
	waitMesh(homes[:2]...)
	homes[0].pipe("kept\n", "log", "append", "sample").ok()
	require.Equal(t, "kept\n", homes[2].run("log", "read", "sample", "--wait", "1:1").ok())
	for _, h := range homes {
		h.stop()
	}

	run(t, "testnet", "--dir", dir, "--validators", "5").fails("holds 2 validators")
	type node struct {
		PeerID  string
		Applied int
	}
	lines := decodeLines[struct{ Nodes []node }](t, run(t, "testnet", "--dir", dir, "--idle", "--duration", "2s", "--json").ok())
	require.Equal(t, node{homes[2].id, 1}, lines[len(lines)-1].Nodes[2])
}

func TestTestnetRefusesBadFlags(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "net")
	run(t, "testnet", "--validators", "0").fails("at least one validator")
	run(t, "testnet", "--loss", "5").fails("--loss", "%")
	run(t, "testnet", "--bandwidth", "10").fails("--bandwidth", "Mbit")
	run(t, "testnet", "--latency", "-1s").fails("latency")
	run(t, "testnet", "init").fails("--dir")
	run(t, "testnet", "init", "--dir", dir, "--hosts", "a b").fails(`"a b"`)
	run(t, "testnet", "init", "--dir", dir, "--hosts", "a", "--compose").fails("--hosts")
	require.NoDirExists(t, dir)
}

type scenarioResult struct {
	Passed   bool
	Warnings []string
	Latency  []struct{ MinMs float64 }
}

func scenarioFile(t *testing.T, below string) string {
	return writeFile(t, "s.toml", `validators = 2
duration = "1s"
links = { latency = "30ms" }
workload = [{ kind = "votes", every = "50ms" }]
expect = [{ that = "latency", of = "urgent", percentile = 50, below = "`+below+`" }]
`)
}

func TestTestnetRunExitsByItsExpectations(t *testing.T) {
	out := filepath.Join(t.TempDir(), "results")
	run(t, "testnet", "run", scenarioFile(t, "soon"), "--out", out).fails("s.toml:5", `"soon"`)
	require.NoDirExists(t, out)

	for below, passed := range map[string]bool{"1m": true, "29ms": false} {
		r := run(t, "testnet", "run", scenarioFile(t, below), "--out", out)
		require.Equal(t, passed, r.code == 0, r.stderr)
		require.Equal(t, !passed, strings.Contains(r.stdout, "FAILED"))
		var got scenarioResult
		require.NoError(t, json.Unmarshal([]byte(readFile(t, out, "result.json")), &got))
		require.Equal(t, passed, got.Passed)
		require.GreaterOrEqual(t, got.Latency[0].MinMs, 30.0)
		require.Equal(t, passed, strings.Contains(readFile(t, out, "report.html"), `class="badge pass"`))
	}
}

func TestASweepRunsInVirtualTimeAndResumes(t *testing.T) {
	t.Parallel()
	// Each run is longer than the test would wait on the real clock.
	file := writeFile(t, "s.toml", `validators = 2
duration = "3m"
dht = false
workload = [{ kind = "votes", every = "30s" }]
[sweep]
repeat = 2
"links.latency" = ["30ms", "60ms"]
`)
	out := filepath.Join(t.TempDir(), "results")
	sweep := func(args ...string) *process {
		cmd := exec.Command(binary, append([]string{"testnet", "run", file, "--virtual", "--out", out}, args...)...)
		cmd.Env = append(os.Environ(), "PATH=", "TMPDIR="+filepath.Dir(file))
		return spawnCommand(t, nil, cmd)
	}
	first := sweep("--jobs", "1")
	eventually(t, "one run is done", func() bool { return strings.Contains(first.stderr.String(), "1 of 4: ") })
	first.signal(os.Interrupt)
	require.Contains(t, first.wait().stderr, "the same command resumes")
	left, err := filepath.Glob(filepath.Join(filepath.Dir(file), "foggara-*"))
	require.NoError(t, err)
	require.Empty(t, left)

	second := sweep("--json").wait()
	require.Equal(t, "virtual", decode[struct{ Clock string }](second).Clock)
	require.Regexp(t, `[123] of 4 runs are done already`, second.stderr)
	require.NotContains(t, second.stderr, "1 of 4: ")

	rows, err := csv.NewReader(strings.NewReader(readFile(t, out, "results.csv"))).ReadAll()
	require.NoError(t, err)
	require.Len(t, rows, 5)
	for i, row := range rows[1:] {
		cell := func(column string) string { return row[slices.Index(rows[0], column)] }
		require.Equal(t, []string{"urgent", "12"}, []string{cell("channel"), cell("deliveries")})
		require.Equal(t, []string{"30ms", "60ms"}[i/2], cell("links.latency"))
		require.Regexp(t, "^"+cell("links.latency")[:2]+`(\.\d+)?$`, cell("p50Ms"))
	}
	require.Regexp(t, `links.latency = 60ms +urgent +p50Ms +60\.\d ms +60\.\d ms +1\.00`, run(t, "testnet", "compare", out, out, "--page", filepath.Join(out, "compare.html")).ok())
	require.FileExists(t, filepath.Join(out, "compare.html"))
	run(t, "testnet", "compare", out, file).fails("is not the result.json")
}
