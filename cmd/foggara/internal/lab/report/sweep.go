package report

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
)

// Sweep is the content of a sweep's result.json.
type Sweep struct {
	About
	// Passed is true if every run has a result that passed.
	Passed bool     `json:"passed"`
	Keys   []string `json:"keys"`
	Repeat int      `json:"repeat"`
	Runs   []Run    `json:"runs"`
	// Points sums up the runs that differ only in their seed.
	Points []Point `json:"points"`
}

// Run is the outcome of one scenario of a sweep.
type Run struct {
	// Values has the value of each swept key.
	Values map[string]any `json:"values"`
	Seed   uint64         `json:"seed"`
	Passed bool           `json:"passed"`
	// Error says why the run has no result, if it has none.
	Error string `json:"error"`
	// Failures are the expectations that did not hold, and the events that could not be played.
	Failures []string `json:"failures"`
	Warnings []string `json:"warnings"`
	// File has the whole Result, relative to the sweep's directory.
	File     string     `json:"file"`
	Settings []Settings `json:"settings"`
	Channels []Figures  `json:"channels"`
}

// Figures are one channel's in one run, by the names of Measures. A time that
// was never reached is left out.
type Figures struct {
	Channel string             `json:"channel"`
	Figures map[string]float64 `json:"figures"`
}

// Measure is one figure of a channel.
type Measure struct {
	Name string `json:"name"`
	// Title is set for those that a report draws, and that compare prints.
	Title string `json:"title"`
	Unit  string `json:"unit"`
}

// Measures are the columns of results.csv, after those that name the run.
var Measures = []Measure{
	{Name: "messages"},
	{Name: "deliveries"},
	{Name: "missing"},
	{"twoThirdsP50Ms", "Until two thirds have it (p50)", "ms"},
	{Name: "twoThirdsP99Ms"},
	{Name: "twoThirdsNever"},
	{"allP50Ms", "Until all have it (p50)", "ms"},
	{Name: "allP99Ms"},
	{Name: "allNever"},
	{"p50Ms", "Latency of a delivery (p50)", "ms"},
	{Name: "p90Ms"},
	{"p99Ms", "Latency of a delivery (p99)", "ms"},
	{Name: "maxMs"},
	{"missingShare", "Never arrived", "share"},
	{Name: "conflicting"},
	{Name: "meanUploadBytes"},
	{"maxUploadBytes", "Upload of the busiest node", "bytes"},
}

// Point is one channel at one combination of values.
type Point struct {
	Values  map[string]any    `json:"values"`
	Channel string            `json:"channel"`
	Runs    int               `json:"runs"`
	Figures map[string]Spread `json:"figures"`
}

// Spread is one figure over the seeds. A run in which a time was never reached
// is counted in Never, and ranks above the others.
type Spread struct {
	Min    *float64 `json:"min,omitempty"`
	Median *float64 `json:"median,omitempty"`
	Max    *float64 `json:"max,omitempty"`
	Never  int      `json:"never"`
}

// NewRun returns a run that has no result yet.
func NewRun(values map[string]any, seed uint64) Run {
	return Run{Values: values, Seed: seed, Failures: []string{}, Warnings: []string{}, Settings: []Settings{}, Channels: []Figures{}}
}

// Take fills in the run from its result.
func (run *Run) Take(r *Result) {
	run.Passed, run.Failures = r.Passed, append(run.Failures, r.Failures()...)
	run.Warnings, run.Settings = append(run.Warnings, r.Warnings...), append(run.Settings, r.Settings...)
	of := func(channel string) map[string]float64 {
		if i := slices.IndexFunc(run.Channels, func(f Figures) bool { return f.Channel == channel }); i >= 0 {
			return run.Channels[i].Figures
		}
		f := map[string]float64{"deliveries": 0, "meanUploadBytes": 0}
		for _, n := range r.Nodes {
			f["meanUploadBytes"] += float64(n.SentBytes)
			f["maxUploadBytes"] = max(f["maxUploadBytes"], float64(n.SentBytes))
		}
		f["meanUploadBytes"] = math.Round(f["meanUploadBytes"] / float64(max(1, len(r.Nodes))))
		run.Channels = append(run.Channels, Figures{channel, f})
		return f
	}
	for _, reach := range r.Reach {
		f := of(reach.Channel)
		f["messages"], f["missing"], f["missingShare"], f["conflicting"] = float64(reach.Messages), float64(reach.Missing), reach.MissingShare, float64(reach.Conflicting)
		for name, times := range map[string]Times{"twoThirds": reach.TwoThirds, "all": reach.All} {
			f[name+"Never"] = float64(times.Never)
			for suffix, ms := range map[string]*float64{"P50Ms": times.P50Ms, "P99Ms": times.P99Ms} {
				if ms != nil {
					f[name+suffix] = *ms
				}
			}
		}
	}
	for _, l := range r.Latency {
		f := of(l.Channel)
		f["deliveries"], f["p50Ms"], f["p90Ms"], f["p99Ms"], f["maxMs"] = float64(l.Deliveries), l.P50Ms, l.P90Ms, l.P99Ms, l.MaxMs
	}
}

// AsSweep returns the result as a sweep of one run.
func (r *Result) AsSweep() *Sweep {
	s := &Sweep{About: r.About, Keys: []string{}, Repeat: 1, Runs: []Run{NewRun(map[string]any{}, r.Seed)}}
	s.Runs[0].Take(r)
	s.Summarize()
	return s
}

// Summarize sets Passed and Points from the runs.
func (s *Sweep) Summarize() {
	s.Passed, s.Points = true, []Point{}
	index := map[string]int{}
	var samples []map[string][]float64
	for _, run := range s.Runs {
		s.Passed = s.Passed && run.Passed
		for _, c := range run.Channels {
			name := fmt.Sprint(c.Channel, run.Values)
			i, seen := index[name]
			if !seen {
				i, index[name] = len(s.Points), len(s.Points)
				s.Points, samples = append(s.Points, Point{run.Values, c.Channel, 0, map[string]Spread{}}), append(samples, map[string][]float64{})
			}
			s.Points[i].Runs++
			for measure, value := range c.Figures {
				samples[i][measure] = append(samples[i][measure], value)
			}
		}
	}
	for i, point := range s.Points {
		for _, m := range Measures {
			// A result of the first release has only the deliveries' figures.
			if len(samples[i]["messages"]) > 0 || len(samples[i][m.Name]) > 0 {
				point.Figures[m.Name] = spreadOf(samples[i][m.Name], point.Runs)
			}
		}
	}
}

func spreadOf(values []float64, runs int) Spread {
	slices.Sort(values)
	rank := func(i int) *float64 {
		if i >= len(values) {
			return nil
		}
		return &values[i]
	}
	s := Spread{Min: rank(0), Max: rank(runs - 1), Never: runs - len(values)}
	if upper := rank(runs / 2); upper != nil {
		s.Median = new((values[(runs-1)/2] + *upper) / 2)
	}
	return s
}

// Label names a combination by the values that it has of these keys.
func Label(keys []string, values map[string]any) string {
	var parts []string
	for _, key := range keys {
		if value, ok := values[key]; ok {
			parts = append(parts, key+" = "+Text(value))
		}
	}
	return strings.Join(parts, ", ")
}

// Text writes a swept value the same way before and after it has been through JSON.
func Text(value any) string {
	if s, ok := value.(string); ok {
		return s
	}
	data, _ := json.Marshal(value)
	return string(data)
}

// Format writes a figure with its unit. Nil is a time that was never reached.
func (m Measure) Format(value *float64) string {
	switch {
	case value == nil:
		return "never"
	case m.Unit == "share":
		return fmt.Sprintf("%.3g%%", 100**value)
	case m.Unit == "bytes":
		return fmt.Sprintf("%.2f MB", *value/1e6)
	}
	return fmt.Sprintf("%.1f ms", *value)
}

// Shown are the measures that have a title.
func Shown() []Measure {
	return slices.DeleteFunc(slices.Clone(Measures), func(m Measure) bool { return m.Title == "" })
}
