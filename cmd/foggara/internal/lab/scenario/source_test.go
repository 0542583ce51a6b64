package scenario

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const swept = head + "[[workload]]\nkind = \"votes\"\nevery = \"1s\"\n[[workload]]\nkind = \"log\"\nevery = \"1s\"\n[sweep]\n"

func TestSweepVariesAnyValue(t *testing.T) {
	e, err := open(Source{Name: "s.toml", Text: swept + `
repeat = 2
validators = [4, 10]
Links.Latency = ["1ms", "2ms"]
"workload.size" = [100]
"workload.1.every" = ["3s"]
"settings.heads.ttl" = [2]
`})
	require.NoError(t, err)
	points := e.Points()
	require.Len(t, points, 8)
	identities := map[string]bool{}
	for _, point := range points {
		s, err := e.At(point)
		require.NoError(t, err)
		identities[s.Identity()] = true
	}
	require.Len(t, identities, 8)

	s, err := e.Source.At(points[5])
	require.NoError(t, err)
	require.True(t, identities[s.Identity()])
	require.Equal(t, "validators = 10, links.latency = 1ms, workload.size = 100, workload.1.every = 3s, settings.heads.ttl = 2", e.Label(points[5]))
	require.Equal(t, []any{10, uint64(1), time.Millisecond}, []any{s.validators, s.seed, s.links[pair{"v0", "v9"}].Latency})
	require.Equal(t, []any{100, time.Second, 100, 3 * time.Second}, []any{s.workloads[0].Size, s.workloads[0].Every, s.workloads[1].Size, s.workloads[1].Every})
	require.Equal(t, []string{"heads.ttl = 2"}, s.settings["f1"])
}

func TestMistakesInASweepNameTheirLine(t *testing.T) {
	for line, want := range map[string]string{
		`repeat = 0`:                     "11: repeat is",
		`repeat = 99999999999`:           "11: the sweep has more than",
		`validators = []`:                "11: validators needs a list",
		`validators = 4`:                 "11: validators needs a list",
		`validators = [4, 4]`:            "11: validators has 4 twice",
		`validators = ["four"]`:          "11: validators",
		`validators = [0]`:               "11: validators is missing or out of range",
		`validatrs = [4]`:                `11: unknown key "validatrs"`,
		`"links.loss" = ["5"]`:           `11: loss: "5" is not a share of packets: write a percentage up to 100, as in "0.5%" (with links.loss = 5)`,
		`"workload.size" = ["1GiB"]`:     "11: size is",
		`"workload.2.size" = [100]`:      "11: there are 2 such tables",
		`"faulty.count" = [1]`:           "11: the scenario has no [[faulty]]",
		`"duration.x" = [1]`:             "11: x is inside something",
		`"settings.heads.tll" = [1]`:     `11: unknown key "heads.tll"`,
		`seed = [1, 2];repeat = 2`:       "11: repeat varies the seed",
		`followers = [1];set = [["f0"]]`: `12: "f0" names no validator`,
	} {
		_, err := parseFirst("s.toml", []byte(swept+strings.ReplaceAll(line, ";", "\n")))
		require.ErrorContains(t, err, "s.toml:"+want, line)
	}
}
