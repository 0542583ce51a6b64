package main

import (
	"fmt"
	"math"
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
		r.Targets = append(r.Targets, c.targets(r.Settings.plan(), get)...)
	}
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
