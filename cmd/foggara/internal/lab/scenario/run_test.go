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
	"github.com/foggara/foggara/internal/virtual"
)

func TestMain(m *testing.M) { virtual.RunTests(m) }

// simulate runs a scenario in virtual time.
func simulate(t *testing.T, s *Scenario) (result *report.Result) {
	synctest.Test(t, func(t *testing.T) {
		var err error
		result, err = s.Run(t.Context(), Options{Dir: t.TempDir(), OnEvent: func(line string) { t.Log(line) }, OnStatus: func(string) {}})
		require.NoError(t, err)
	})
	data, err := json.Marshal(result)
	require.NoError(t, err)
	require.NotContains(t, string(data), "null")
	return result
}

// parseFirst returns the first run of a file.
func parseFirst(name string, data []byte) (*Scenario, error) {
	e, err := open(Source{Name: name, Text: string(data)})
	if err != nil {
		return nil, err
	}
	return e.At(e.Points()[0])
}

func parse(t *testing.T, file string) *Scenario {
	s, err := parseFirst("test.toml", []byte(file))
	require.NoError(t, err)
	return s
}

func TestExamplesPass(t *testing.T) {
	// The costly ones run with fewer repeats of the same thing.
	smaller := map[string]Axis{"silent.toml": {"duration", []any{"3s"}}, "relay.toml": {"followers", []any{18}}}
	for _, path := range examples(t) {
		t.Run(filepath.Base(path), func(t *testing.T) {
			e, err := Load(path)
			require.NoError(t, err)
			require.Less(t, e.first.duration, 45*time.Second)
			if testing.Short() && filepath.Base(path) != "growth.toml" {
				t.Skip("one example stands in for the others")
			}
			if axis, ok := smaller[filepath.Base(path)]; ok {
				e.Axes = append(e.Axes, axis)
			}
			s, err := e.At(e.Points()[0])
			require.NoError(t, err)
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
	const bits = 8 * (1 << 20)
	result := simulate(t, parse(t, `
validators = 2
duration = "20s"
links = { latency = "2ms", bandwidth = "5Mbit" }
dht = false
workload = [{ kind = "proposals", from = ["v0"], every = "10s", size = "1MiB" }]
event = [{ at = "9s", do = "link", from = ["v1"], bandwidth = "2Mbit" }]
`))
	transfers := result.Latency[0].Windows
	require.Len(t, transfers, 2)
	require.InEpsilon(t, 5e6, bits/(transfers[0].P50Ms/1e3), 0.1)
	require.InEpsilon(t, 2e6, bits/(transfers[1].P50Ms/1e3), 0.1)
	require.InEpsilon(t, 2*bits/8, result.Nodes[0].SentBytes, 0.1)
}

func TestInterruptedRunHasNoResult(t *testing.T) {
	s := parse(t, "validators = 2\nduration = \"1h\"\nevent = [{ at = \"30m\", do = \"heal\" }]")
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		_, err := s.Run(ctx, Options{Dir: t.TempDir(), OnEvent: func(string) {}, OnStatus: func(string) {}})
		require.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestRunWaitsForSlowDeliveries(t *testing.T) {
	result := simulate(t, parse(t, `
validators = 4
duration = "3s"
links = { latency = "10ms", bandwidth = "1Mbit" }
dht = false
workload = [{ kind = "proposals", from = ["v0"], every = "1s", size = "512KiB" }]
`))
	require.Equal(t, 9, result.Latency[0].Deliveries)
	require.Zero(t, result.Reach[0].Missing)
	require.Greater(t, result.Latency[0].MaxMs, 35_000.0, "nine copies take 38 s of the uplink")
}

func TestRunFailsIfDeliveriesDoNotEnd(t *testing.T) {
	result := simulate(t, parse(t, `
validators = 2
duration = "1s"
workload = [{ kind = "proposals", from = ["v0"], every = "10ms", size = "64KiB" }]
event = [{ at = "0s", do = "link", from = ["v0"], bandwidth = "50kbit" }]
dht = false
settings.messages = { timeout = "1h", heartbeat = "30s" }
`))
	require.False(t, result.Passed)
	require.Contains(t, result.Expectations[0].Observed, "still on their way")
	require.Positive(t, result.Reach[0].Missing)
}

func TestGossipsubCarriesAWorkloadAndUploadIsCountedByProtocol(t *testing.T) {
	result := simulate(t, parse(t, `
validators = 4
duration = "2s"
dht = false
links = { latency = "10ms" }
workload = [{ kind = "proposals", from = ["v0"], every = "2s", size = "1100KiB", via = "gossipsub" }, { kind = "votes", every = "1s", size = 1000 }]
`))
	require.Equal(t, []string{"urgent", "gossipsub"}, []string{result.Reach[0].Channel, result.Reach[1].Channel})
	require.Equal(t, 3, result.Latency[1].Deliveries)
	upload := result.Nodes[0].Upload
	require.InEpsilon(t, 3*1100<<10, upload["gossipsub"], 0.01)
	require.InEpsilon(t, 6*1000, upload["lane"], 0.2)
}

func TestCodedProposalsOutlastFaultyRelays(t *testing.T) {
	result := simulate(t, parse(t, `
validators = 7
duration = "1s"
dht = false
links = { latency = "10ms", bandwidth = "100Mbit" }
workload = [{ kind = "proposals", every = "1s", size = "512KiB", coded = true }]
faulty = [{ nodes = ["v5"], does = "garbage" }, { nodes = ["v6"], does = "silent" }]
`))
	require.Equal(t, []any{"coded", 4, 0}, []any{result.Latency[0].Channel, result.Latency[0].Deliveries, result.Latency[0].Missing})
	require.Less(t, result.Nodes[0].Upload["coded"], uint64(3*512<<10))
	require.Less(t, result.Nodes[6].SentBytes, result.Nodes[1].SentBytes/4, "the silent node forwards nothing")
}

func TestASentryAddsAHop(t *testing.T) {
	result := simulate(t, parse(t, `
validators = 2
sentries = 1
hidden = ["v1"]
duration = "1s"
region = [{ name = "a", nodes = ["v0"], latency = { b = "40ms" } }, { name = "b", nodes = ["v1"], latency = { b = "5ms" } }]
workload = [{ kind = "votes", every = "500ms" }]
`))
	require.Equal(t, []string{"s1-0", "b"}, []string{result.Nodes[2].Name, result.Nodes[2].Region})
	require.InDelta(t, 45, result.Latency[0].P50Ms, 1)
}

func TestFaultyNodes(t *testing.T) {
	run := func(t *testing.T, fault string) (map[string]report.Reach, *report.Result) {
		result := simulate(t, parse(t, `
validators = 4
duration = "3s"
dht = false
links = { latency = "10ms" }
workload = [{ kind = "votes", every = "1s" }, { kind = "votes", every = "1s", via = "gossipsub" }, { kind = "log", every = "1s", size = 500 }, { kind = "heads", every = "1s" }]
expect = [{ that = "reachable", after = "2s", within = "1s" }, { that = "log-converged", within = "2s" }]
faulty = [{ `+fault+` }]
`))
		require.True(t, result.Expectations[0].Passed, "a faulty node stays connected")
		reach := map[string]report.Reach{}
		for _, r := range result.Reach {
			reach[r.Channel] = r
		}
		return reach, result
	}
	for _, does := range []string{"silent", "garbage"} {
		t.Run(does, func(t *testing.T) {
			reach, result := run(t, `count = 2, does = "`+does+`"`)
			require.Equal(t, does, result.Nodes[3].Faulty)
			for _, channel := range []string{"urgent", "gossipsub-votes"} {
				r := reach[channel]
				require.Equal(t, []int{6, 6, 0, 6}, []int{r.Messages, r.Due, r.Missing, r.TwoThirds.Never}, "half of the set is no quorum")
			}
		})
	}
	t.Run("delay", func(t *testing.T) {
		reach, _ := run(t, `nodes = ["v0"], does = "delay", by = "400ms"`)
		for _, channel := range []string{"urgent", "gossipsub-votes"} {
			require.InDelta(t, 420, *reach[channel].All.MaxMs, 20, channel)
		}
		// These take longer for a follower that changes feeders, and for a head that comes by the repair path.
		for _, channel := range []string{"log", "heads"} {
			require.Greater(t, *reach[channel].All.MaxMs, 400.0, channel)
		}
	})
	t.Run("flood", func(t *testing.T) {
		reach, result := run(t, `nodes = ["v3"], does = "flood", every = "50ms", stop = "1s"`)
		require.Zero(t, reach["urgent"].Missing)
		require.InEpsilon(t, 19*2*3*16<<10, result.Nodes[3].Upload["lane"], 0.1)
	})
	t.Run("equivocate", func(t *testing.T) {
		reach, result := run(t, `nodes = ["v0"], does = "equivocate"`)
		require.Equal(t, 3, reach["urgent"].Conflicting)
		require.Equal(t, 3, reach["gossipsub-votes"].Conflicting)
		require.Contains(t, result.Expectations[1].Observed, "diverged")
		for _, warning := range result.Warnings {
			require.Contains(t, warning, "diverged")
		}
	})
}
