package scenario

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const cities = "city,Oslo,Lima\nOslo,1,80.5\nLima,90,1\n"

func TestMatrixReadsTheSameHoweverItWasSaved(t *testing.T) {
	want, err := parseMatrix("m.csv", []byte(cities))
	require.NoError(t, err)
	require.Equal(t, 80500*time.Microsecond, want.latency[pair{"oslo", "lima"}])
	for _, file := range []string{
		"\ufeff;Oslo;Lima\r\nOslo;1;80,5\r\n;;\r\nLima;90;1\r\n",
		"\tOSLO\tLima\nlima\t90 ms\t1ms\n\noslo\t1\t80.5",
		"\"\", \"Oslo\", \"Lima\",\n# a note\nOslo, 1, 8.05e1,\nLima, 0.09s, 1,\n",
	} {
		got, err := parseMatrix("m.csv", []byte(file))
		require.NoError(t, err, file)
		require.Equal(t, want, got, file)
	}
}

func TestMistakesInAMatrix(t *testing.T) {
	for file, want := range map[string]string{
		"":                        "m.csv has no latencies",
		"Pings\n" + cities:        "m.csv:1: this is no header",
		",a,a\n":                  "m.csv:1: this is no header",
		",a,b\nc,1,2":             `m.csv:2: "c" is not in the header`,
		",a,b\na,1,2\na,1,2":      `m.csv:3: "a" has a row already`,
		",a,b\na,1,2,5":           "m.csv:2: 3 latencies for 2 places",
		",a,b\na,1,-2":            `m.csv:2: "-2", to "b", is no latency`,
		",a,b\na,1,NaN":           "m.csv:2: ",
		",a,b,c\na,1,2,3\nb,,1,-": `no latency between "b" and "c"`,
	} {
		_, err := parseMatrix("m.csv", []byte(file))
		require.ErrorContains(t, err, want, file)
	}
}

func TestMatrixPlacesNodes(t *testing.T) {
	at := func(scenario, matrix string) (*Scenario, error) {
		return Source{Name: "s.toml", Text: "validators = 3\nduration = \"1s\"\nlinks.matrix = \"m.csv\"\n" + scenario, Files: map[string]string{"m.csv": matrix}}.At(Point{})
	}
	latencies := func(scenario, matrix string) (ms []float64) {
		s, err := at(scenario, matrix)
		require.NoError(t, err)
		for _, between := range []pair{{"v0", "v1"}, {"v1", "v0"}, {"v0", "v2"}} {
			ms = append(ms, milliseconds(s.links[between].Latency))
		}
		return ms
	}
	require.Equal(t, []float64{40.25, 45, 0.5}, latencies("links.round_trip = true", cities))
	require.Equal(t, []float64{1, 1, 90}, latencies(`region = [{ name = "lima", nodes = ["v0", "v1"] }, { name = "oslo", nodes = ["v2"] }]`, cities))
	require.Equal(t, []float64{5, 5, 6}, latencies("", ",v2,v1,v0\nv2,,7,6\nv1,,,5"))
	_, err := at("", ",v0,v1\nv0,,5")
	require.ErrorContains(t, err, "s.toml:3: m.csv names neither v2 nor its region")
}

func FuzzParseMatrix(f *testing.F) {
	f.Add([]byte(cities))
	f.Fuzz(func(t *testing.T, data []byte) {
		if m, err := parseMatrix("m.csv", data); err == nil {
			for between := range pairs(m.places, m.places) {
				require.Contains(t, m.latency, between)
			}
		}
	})
}
