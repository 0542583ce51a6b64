package scenario

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/testnet"
)

const head = "validators = 4\nfollowers = 2\nduration = \"10s\"\n"

func examples(t testing.TB) []string {
	paths, err := filepath.Glob("../../../../../examples/scenarios/*.toml")
	require.NoError(t, err)
	require.GreaterOrEqual(t, len(paths), 4)
	return paths
}

func TestMistakesNameTheirLine(t *testing.T) {
	// Each body follows the three lines of head, and has ";" for a line end.
	for body, want := range map[string]string{
		`sentries = 9`:                 "4: sentries is 9",
		`sentries = 1;hidden = ["f0"]`: `5: "f0" names no validator`,
		`set = []`:                     "4: the list is empty",
		`expect = [{ that = "reachable", within = "1s", to = [] }]`:                                            "4: the list is empty",
		`expect = [{ that = "unreachable", within = "1s", to = ["v0"], from = [] }]`:                           "4: the list is empty",
		`event = [{ at = "1s", do = "link", from = ["v0"], to = [], loss = "1%" }]`:                            "4: the list is empty",
		`event = [{ at = "1s", do = "restart", nodes = [] }]`:                                                  "4: the list is empty",
		`[[event]];at="1s";do="link";from=["v0"];to=[];loss="1%"`:                                              "8: the list is empty",
		`[[workload]];kind="log";every="1s";[[expect]];that="latency";of="log";percentile=50;below="1s";to=[]`: "12: the list is empty",
		`[[workload]];kind="log";every="1s";[[expect]];that="log-converged";within="1s";nodes=[]`:              "10: the list is empty",
		`[[workload]];kind="votes";every="1s";coded=true`:                                                      "5: only proposals can be coded",
		`[[workload]];kind="proposals";every="1s";via="gossipsub";coded=true`:                                  "8: the workload goes via gossipsub",
		`[settings];heads.ttl = 2;messages.hartbeat = "1s"`:                                                    `6: unknown key "messages.hartbeat"`,
		`[settings.messages];heartbeat = "1ms"`:                                                                "5: ",
		`[settings];http.listen = "127.0.0.1:80"`:                                                              "5: http.listen is for the testnet to set",
		`[[node]];nodes=["f0"];weight=2`:                                                                       `5: "f0" names no validator`,
		`[[node]];nodes=["v0"];weight=0`:                                                                       "6: weight is 0",
		`[[faulty]];does="silent"`:                                                                             "4: say who is faulty",
		`[[faulty]];does="silent";nodes=[]`:                                                                    "6: the list is empty",
		`[[faulty]];does="silent";count=5`:                                                                     "6: count is 5",
		`[[faulty]];does="delay";count=1`:                                                                      "4: a fault that does delay needs by",
		`[[faulty]];does="silent";count=1;[[faulty]];does="flood";nodes=["v3"]`:                                "7: v3 already has the fault silent",
		`[links];round_trip=true`:                                                                              "5: round_trip describes a matrix",
		`version = 2`:                                                                                          "4: version is 2",
		`sede = 1`:                                                                                             `4: unknown key "sede"`,
		`name = "x`:                                                                                            "4: not valid TOML",
		`set = ["v0",;"f0"]`:                                                                                   `5: "f0" names no validator`,
		`[links];latency = 50`:                                                                                 `5: latency: "50" is not a time`,
		`[links];loss = 5`:                                                                                     `5: loss: "5" is not a share`,
		`[links];bandwidth = "10MB/s"`:                                                                         "5: bandwidth:",
		`[links];bandwidth = "10MBps"`:                                                                         "5: bandwidth:",
		`[[region]];name="v0";nodes=["v1"]`:                                                                    `5: the name "v0" is taken`,
		`[[region]];name="a";nodes=["v0..v9"]`:                                                                 `6: "v0..v9" names no node`,
		`[[region]];name="a";nodes=["v0"];[[region]];name="b";nodes=["v0"]`:                                    "9: v0 is already in region a",
		`[[region]];name="a";nodes=["v0"];latency={b="1ms"}`:                                                   `7: latency to "b"`,
		`[[region]];name="a";nodes=["v0"];latency={a="1ms"};[[region]];name="b";nodes=["v1"]`:                  "8: no latency between b and a",
		`[[region]];name="a";nodes=["v0..v2","followers"];latency={a="1ms"}`:                                   "4: v3 is in no region",
		`version = -1`: "4: version is -1: write version = 1",
		`[[workload]];kind="votes";every="1s";size="2GiB"`:                                   `7: size: "2GiB" is not a size up to 16MiB`,
		`[[event]];at="1s";do="crash";nodes=["v0","relay"]`:                                  "7: relay stands alone",
		`[[event]];at="1s";do="cut";from=["v0"];to=["v0"]`:                                   "8: from and to are both v0",
		`[[expect]];that="reachable";within="1s";from=["v0"];to=["v0"]`:                      "8: from and to are both v0",
		`[[expect]];that="reachable";within="50ms"`:                                          "6: within is below 100ms",
		`[[workload]];kind="vote";every="1s"`:                                                `5: kind is "vote"`,
		`[[workload]];kind="votes"`:                                                          "4: a workload of votes needs every",
		`[[workload]];kind="votes";every="1s";size="17MiB"`:                                  "7: size is",
		`[[workload]];kind="votes";every="1s";from=[]`:                                       "7: the list is empty",
		`[[workload]];kind="log";every="1s";from=["v1"]`:                                     "7: a log workload takes no from",
		`[[workload]];kind="log";every="1s";start="10s"`:                                     "7: start is not before",
		`[[event]];at="11s";do="heal"`:                                                       "5: 11s is after",
		`[[event]];at="1s";do="heal";nodes=["v0"]`:                                           "7: a heal event takes no nodes",
		`[[event]];at="1s";do="restart"`:                                                     "4: no node is down",
		`[[event]];at="1s";do="crash";nodes=["relay"]`:                                       "7: there is no relay",
		`[[event]];at="1s";do="partition";groups=[["all"]]`:                                  "7: a partition needs two sides",
		`[[event]];at="1s";do="partition";groups=[["v0"],["all"]]`:                           "7: v0 is in two groups",
		`[[event]];at="1s";do="link";from=["v0"]`:                                            "4: this link event changes nothing",
		`[[event]];at="5s";do="join";nodes=["f0"];[[event]];at="1s";do="crash";nodes=["f0"]`: "11: f0 has not joined",
		`[[expect]];that="reachable";within="20s"`:                                           "6: the deadline of 20s",
		`[[expect]];that="log-converged";within="1s"`:                                        "5: nothing is appended",
		`[[expect]];that="latency";of="bulk";percentile=99;below="1s"`:                       "6: no workload sends on bulk",
		`[[expect]];that="latency";of="bulk";percentile=0.99;below="1s"`:                     "7: percentile:",
	} {
		_, err := parseFirst("s.toml", []byte(head+strings.ReplaceAll(body, ";", "\n")))
		require.ErrorContains(t, err, "s.toml:"+want, body)
	}
	_, err := parseFirst("s.toml", nil)
	require.ErrorContains(t, err, "validators is missing")
}

func TestDeliveriesAreCountedExactly(t *testing.T) {
	// Five validators make 20 deliveries a round.
	const votes = "validators=5\n[[workload]]\nkind=\"votes\"\nevery=\"1ms\""
	_, err := parseFirst("s.toml", []byte("duration=\"1000s\"\n"+votes))
	require.NoError(t, err)
	_, err = parseFirst("s.toml", []byte("duration=\"1000.0001s\"\n"+votes))
	require.ErrorContains(t, err, "s.toml:5: the workloads make more than 20 million")
}

func TestRegionsMakeTheLinks(t *testing.T) {
	s, err := parseFirst("s.toml", []byte(head+`
[links]
latency = "1ms"
bandwidth = "1 Gbit/s"
[[region]]
name = "A"
nodes = ["V0..v1"]
latency = { b = "40 ms", c = "70ms" }
loss = "2%"
bandwidth = "2.5Mbps"
[[region]]
name = "b"
nodes = ["v2"]
[[region]]
name = "c"
nodes = ["followers"]
latency = { a = "90ms" }
`))
	require.NoError(t, err)
	for between, want := range map[pair]testnet.Link{
		{"v0", "v1"}: {Latency: time.Millisecond, Loss: 0.02},
		{"v0", "v2"}: {Latency: 40 * time.Millisecond, Loss: 0.02},
		{"v2", "v0"}: {Latency: 40 * time.Millisecond},
		{"v1", "f1"}: {Latency: 70 * time.Millisecond, Loss: 0.02},
		{"f1", "v1"}: {Latency: 90 * time.Millisecond},
		{"v3", "v0"}: {Latency: time.Millisecond},
	} {
		require.Equal(t, want, s.links[between], "%v", between)
	}
	require.Equal(t, 2_500_000, s.bandwidth["v1"])
	require.Equal(t, 1_000_000_000, s.bandwidth["v3"])
	require.Contains(t, s.Plan(), "link from a to b: latency 40ms, jitter 0s, loss 2%")
	require.Contains(t, s.Plan(), "nodes in a: v0, v1, with 2.5 Mbit/s each")
}

func TestFileSavedOnWindowsReadsTheSame(t *testing.T) {
	dir := t.TempDir()
	all, err := filepath.Glob(filepath.Join(filepath.Dir(examples(t)[0]), "*"))
	require.NoError(t, err)
	for _, path := range all {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(dir, filepath.Base(path)), []byte("\ufeff"+strings.ReplaceAll(string(data), "\n", "\r\n")), 0o600))
	}
	for _, path := range examples(t) {
		want, err := Load(path)
		require.NoError(t, err)
		got, err := Load(filepath.Join(dir, filepath.Base(path)))
		require.NoError(t, err)
		require.Equal(t, want.Axes, got.Axes)
		got.first.source, got.first.identity = want.first.source, want.first.identity
		require.Equal(t, want.first, got.first)
	}
}

func FuzzParse(f *testing.F) {
	for _, path := range examples(f) {
		data, err := os.ReadFile(path)
		require.NoError(f, err)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := parseFirst("s.toml", data)
		if err != nil {
			require.Regexp(t, `^s\.toml[^\n\x1b]+$`, err.Error())
			return
		}
		require.LessOrEqual(t, len(s.nodes), maxNodes)
		require.Len(t, s.links, len(s.nodes)*len(s.nodes))
	})
}
