package scenario

import (
	"context"
	"encoding/json"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/report"
)

// simulate runs a scenario in virtual time.
func simulate(t *testing.T, s *Scenario) (result *report.Result) {
	synctest.Test(t, func(t *testing.T) {
		var err error
		result, err = s.Run(t.Context(), func(line string) { t.Log(line) })
		require.NoError(t, err)
	})
	data, err := json.Marshal(result)
	require.NoError(t, err)
	require.NotContains(t, string(data), "null")
	return result
}

func parse(t *testing.T, file string) *Scenario {
	s, err := Parse("test.toml", []byte(file))
	require.NoError(t, err)
	return s
}

func TestExamplesPass(t *testing.T) {
	for _, path := range examples(t) {
		t.Run(filepath.Base(path), func(t *testing.T) {
			s, err := Load(path)
			require.NoError(t, err)
			require.Less(t, s.duration, 45*time.Second)
			if testing.Short() && filepath.Base(path) != "partition.toml" {
				t.Skip("one example stands in for the others")
			}
			result := simulate(t, s)
			t.Logf("%+v", result.Expectations)
			require.True(t, result.Passed, "%+v", result.Events)
			require.Empty(t, result.Warnings)
		})
	}
}

func TestMeasuredLatencyIsTheConfiguredOne(t *testing.T) {
	result := simulate(t, parse(t, `
validators = 2
duration = "8s"
links = { latency = "30ms" }
workload = [{ kind = "votes", every = "100ms" }, { kind = "log", every = "1s", start = "1s", stop = "4s" }, { kind = "heads", every = "1s", start = "1s", stop = "4s" }]
event = [{ at = "3950ms", do = "link", from = ["v0"], latency = "120ms" }]
`))
	require.Len(t, result.Latency, 3)
	require.Equal(t, 2*80, result.Latency[0].Deliveries)
	for _, l := range result.Latency {
		for _, w := range l.Windows {
			want := 30.0
			if w.At >= 4 {
				want = 120
			}
			require.InEpsilon(t, want, w.P50Ms, 0.1, "%s at %v s", l.Channel, w.At)
		}
	}
}

func TestMeasuredBandwidthIsTheConfiguredOne(t *testing.T) {
	const bits = 8 * (4 << 20)
	result := simulate(t, parse(t, `
validators = 2
duration = "20s"
links = { latency = "2ms", bandwidth = "20Mbit" }
workload = [{ kind = "proposals", from = ["v0"], every = "10s", size = "4MiB" }]
event = [{ at = "9s", do = "link", from = ["v1"], bandwidth = "5Mbit" }]
`))
	transfers := result.Latency[0].Windows
	require.Len(t, transfers, 2)
	require.InEpsilon(t, 20e6, bits/(transfers[0].P50Ms/1e3), 0.1)
	require.InEpsilon(t, 5e6, bits/(transfers[1].P50Ms/1e3), 0.1)
	require.InEpsilon(t, 2*bits/8, result.Nodes[0].SentBytes, 0.1)
}

func TestInterruptedRunHasNoResult(t *testing.T) {
	s := parse(t, "validators = 2\nduration = \"1h\"\nevent = [{ at = \"30m\", do = \"heal\" }]")
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		_, err := s.Run(ctx, func(string) {})
		require.ErrorIs(t, err, context.DeadlineExceeded)
	})
}
