package report

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// sampleSweep has three seeds at each of two sizes, and a run without a result.
// With the last seed, two thirds are never reached.
func sampleSweep() *Sweep {
	s := &Sweep{About: sample().About, Keys: []string{"name", "validators"}, Repeat: 3}
	for _, validators := range []int64{4, 10} {
		for seed, twoThirds := range []*float64{new(31.0), new(30.0), nil} {
			r := sample()
			r.Reach[0].TwoThirds.P50Ms, r.Reach[0].All.P50Ms, r.Latency[0].P50Ms = twoThirds, new(50.0), float64(validators)*float64(seed+1)
			run := NewRun(map[string]any{"name": "=" + markup, "validators": validators}, uint64(seed))
			run.Take(r)
			s.Runs = append(s.Runs, run)
		}
	}
	s.Runs = append(s.Runs, NewRun(map[string]any{"name": markup, "validators": 30}, 0))
	s.Runs[6].Error = "the nodes did not connect"
	s.Summarize()
	return s
}

func TestSeedsAreSummedUpAndNeverRanksLast(t *testing.T) {
	points := sampleSweep().Points
	require.Len(t, points, 4)
	require.Equal(t, Spread{Min: new(10.0), Median: new(20.0), Max: new(30.0)}, points[2].Figures["p50Ms"])
	require.Equal(t, Spread{Min: new(30.0), Median: new(31.0), Never: 1}, points[2].Figures["twoThirdsP50Ms"])
	require.Equal(t, Spread{Min: new(1.0), Never: 1}, spreadOf([]float64{1}, 2))
	require.Equal(t, 1.5, *spreadOf([]float64{2, 1}, 2).Median)
}
