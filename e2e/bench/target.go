package main

import (
	"fmt"
	"math"
	"strings"
)

// verdict is a target and how the medians compare with it.
type verdict struct {
	Name  string `json:"name"`
	Bound string `json:"bound"`
	// Value is absent when a figure that it needs was not measured, which is a miss.
	Value *float64 `json:"value,omitempty"`
	Met   bool     `json:"met"`
}

func atLeast(name string, value, bound float64) verdict {
	return newVerdict(name, "at least", value, bound, value >= bound)
}

func atMost(name string, value, bound float64) verdict {
	return newVerdict(name, "at most", value, bound, value <= bound)
}

func newVerdict(name, relation string, value, bound float64, met bool) verdict {
	v := verdict{Name: name, Bound: fmt.Sprintf("%s %g", relation, bound)}
	if !math.IsNaN(value) && !math.IsInf(value, 0) {
		v.Value, v.Met = &value, met
	}
	return v
}

func (v verdict) measured() string {
	if v.Value == nil {
		return "not measured"
	}
	return number(*v.Value)
}

// judge sets the verdict on every target of the selected cases.
func (r *result) judge() {
	r.Targets = nil
	for _, c := range r.Settings.selected() {
		if c.targets == nil {
			continue
		}
		get := func(row, column string) float64 { return r.median(c.name, row, column) }
		verdicts := c.targets(r.Settings.plan(), get)
		// Noise only slows. So the best samples are judged too, and a baseline's bad spell passes no row.
		best := func(row, column string) float64 {
			if c.contest || column == idleColumn {
				return r.bestQuartile(cell{c.name, row, column})
			}
			return get(row, column)
		}
		for i, v := range c.targets(r.Settings.plan(), best) {
			verdicts[i] = worse(verdicts[i], v)
		}
		r.Targets = append(r.Targets, verdicts...)
	}
}

func (r *result) bestQuartile(at cell) float64 {
	switch f, ok := r.figure(at); {
	case !ok:
		return math.NaN()
	case isRate(at.Column):
		return percentile(f.Samples, 76)
	default:
		return percentile(f.Samples, 25)
	}
}

func worse(a, b verdict) verdict {
	if a.Value != nil && b.Value != nil && (*b.Value > *a.Value) == strings.HasPrefix(a.Bound, "at most") {
		return b
	}
	return a
}

func (r *result) misses() []string {
	var misses []string
	for _, v := range r.Targets {
		if !v.Met {
			misses = append(misses, fmt.Sprintf("missed: %s: %s, want %s", v.Name, v.measured(), v.Bound))
		}
	}
	return misses
}
