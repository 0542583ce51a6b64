package scenario

import (
	"context"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/report"
	"github.com/foggara/foggara/cmd/foggara/internal/lab/traffic"
	"github.com/foggara/foggara/protocols/cascade"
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

func TestRestartRepeatsNoRoundAndNoDelivery(t *testing.T) {
	result := simulate(t, parse(t, `
validators = 2
duration = "9s"
links = { latency = "10ms" }
workload = [{ kind = "heads", every = "10s", start = "1s", stop = "2s" }]
event = [{ at = "5s", do = "restart", nodes = ["v1"] }]
`))
	require.Equal(t, 2, result.Latency[0].Deliveries)
	require.Less(t, result.Latency[0].MaxMs, 1000.0, "a head that is heard again is no slow delivery")
}

func TestImpossibleExpectationsFail(t *testing.T) {
	result := simulate(t, parse(t, `
validators = 3
followers = 1
duration = "15s"
links = { latency = "50ms" }
workload = [{ kind = "votes", every = "500ms" }, { kind = "log", every = "500ms" }]
event = [
  { at = "2s", do = "partition", groups = [["v2"]] },
  { at = "2s", do = "cut", from = ["validators"], to = ["f0"] },
]
expect = [
  { that = "latency", of = "urgent", percentile = 50, below = "49ms" },
  { that = "latency", of = "urgent", percentile = 50, below = "1h", to = ["v2"], after = "3s" },
  { that = "reachable", after = "2s", within = "12s" },
  { that = "unreachable", from = ["v0"], to = ["v1"], within = "15s" },
  { that = "log-converged", nodes = ["f0"], within = "5s" },
  { that = "latency", of = "urgent", percentile = 50, below = "55ms" },
  { that = "log-converged", nodes = ["v1"], within = "5s" },
]
`))
	require.False(t, result.Passed)
	for i, observed := range []string{"50.", "nothing was delivered", "v0 did not reach v2", "v0 still reached v1", "f0 had 4 of 30 records", "50.", "30 records"} {
		v := result.Expectations[i]
		require.Contains(t, v.Observed, observed)
		require.Equal(t, i >= 5, v.Passed, v.Expected)
		require.Equal(t, 12+i, v.Line)
	}
	require.Equal(t, 2, result.Reachability[len(result.Reachability)-1].Reachable)
	require.EqualValues(t, 26, result.Lag[len(result.Lag)-1].Records["f0"])
	require.Empty(t, result.Trees[len(result.Trees)-1].Feeders["f0"])
	require.NotEmpty(t, result.Nodes[0].Drops)
	require.Positive(t, result.Nodes[0].CutPackets)
}

func TestEventThatCannotBePlayedFailsTheRun(t *testing.T) {
	result := simulate(t, parse(t, `
validators = 2
duration = "2s"
workload = [{ kind = "log", every = "1s" }]
event = [{ at = "1s", do = "crash", nodes = ["relay"] }]
`))
	require.False(t, result.Passed)
	require.Contains(t, result.Events[0].Error, "lower fanout")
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

func TestConvergenceNeedsEqualDigests(t *testing.T) {
	c := newCheck(expectation{kind: thatConverged, until: time.Second})
	c.observe(observation{running: []string{"v0", "f0"}, log: traffic.Survey{Writer: "v0", Head: 7, Logs: map[string]cascade.Status{
		"v0": {Applied: 7, Digest: cascade.Digest{1}},
		"f0": {Applied: 7, Digest: cascade.Digest{2}},
	}}})
	require.Equal(t, report.Verdict{Observed: "f0 had diverged"}, c.verdict(nil))
}

func TestSlowDiskWarns(t *testing.T) {
	delay, err := probeDisk(t.Context(), time.Now().Add(time.Millisecond), t.TempDir())
	require.NoError(t, err)
	require.Positive(t, delay)

	r := &runner{Scenario: &Scenario{}, result: report.Result{SyncDelayMs: 80}}
	r.conclude()
	require.Len(t, r.result.Warnings, 1)
	require.Contains(t, r.result.Warnings[0], "The disk")
}

func TestLateTimersWarnOnlyWhenTheyMatter(t *testing.T) {
	warns := func(delayMs float64, latency time.Duration) bool {
		r := &runner{Scenario: &Scenario{}, deliveries: map[traffic.Channel][]traffic.Delivery{traffic.Urgent: {{Latency: latency}}}}
		r.result.TimerDelayMs = delayMs
		r.conclude()
		return slices.ContainsFunc(r.result.Warnings, func(w string) bool { return strings.Contains(w, "CPU") })
	}
	require.True(t, warns(20, 50*time.Millisecond))
	require.False(t, warns(20, time.Second))
	require.False(t, warns(1, time.Millisecond))
}
