package scenario

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/report"
	"github.com/foggara/foggara/cmd/foggara/internal/lab/traffic"
	"github.com/foggara/foggara/protocols/cascade"
)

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
  { that = "latency", of = "urgent", percentile = 50, below = "1h" },
  { that = "latency", of = "urgent", percentile = 50, below = "1h", to = ["v2"], after = "3s" },
  { that = "reachable", after = "2s", within = "12s" },
  { that = "unreachable", from = ["v0"], to = ["v1"], within = "15s" },
  { that = "log-converged", nodes = ["f0"], within = "5s" },
  { that = "latency", of = "urgent", percentile = 25, below = "55ms" },
  { that = "log-converged", nodes = ["v1"], within = "5s" },
]
`))
	require.False(t, result.Passed)
	for i, observed := range []string{"104 of 180 deliveries never arrived", "nothing was delivered", "v0 did not reach v2", "v0 still reached v1", "f0 had 4 of 30 records", "50.", "30 records"} {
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

func TestConvergenceNeedsEqualDigests(t *testing.T) {
	c := newCheck(expectation{kind: thatConverged, until: time.Second})
	c.observe(observation{running: []string{"v0", "f0"}, log: traffic.Survey{Writer: "v0", Head: 7, Logs: map[string]cascade.Status{
		"v0": {Applied: 7, Digest: cascade.Digest{1}},
		"f0": {Applied: 7, Digest: cascade.Digest{2}},
	}}})
	require.Equal(t, report.Verdict{Observed: "f0 had diverged"}, c.verdict(nil, nil))
}
